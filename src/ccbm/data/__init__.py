"""Datasets, and the one image decoder."""
