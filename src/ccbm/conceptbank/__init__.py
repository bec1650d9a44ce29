"""Concepts: where they come from, which are kept, and how images and words are embedded."""
