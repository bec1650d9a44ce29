"""The commands' work on whole networks."""
