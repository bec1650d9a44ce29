"""Concept Controller: name the units of a CNN, and protect it from forgetting by freezing those that have names."""
