"""A project folder: where each file lies, and how it is read and written."""
