"""Fast ways to run an image tower on files, each for its kind of machine."""
