"""The default strategy and its solver."""
