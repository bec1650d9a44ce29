"""Concepts: where they come from, and which are kept."""
