"""A project's tasks as a value, and all that follows from them: classes, edits, answers, examples and status."""
