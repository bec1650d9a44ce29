"""The commands' work on concept models."""
