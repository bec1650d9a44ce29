"""Measure a concept model, and compare it with others."""
