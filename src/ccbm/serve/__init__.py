"""Use an exported model. Nothing here imports torch."""
