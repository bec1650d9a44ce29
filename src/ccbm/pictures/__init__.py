"""Diagrams, as SVG, PNG or PDF."""
