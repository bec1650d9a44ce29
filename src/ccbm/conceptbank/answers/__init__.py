"""Answers: whether a class, or a single photo, has a concept."""
