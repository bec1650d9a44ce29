"""`cc bench`: strategies side by side, each run a project of its own."""
