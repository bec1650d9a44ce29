"""A review: what waits for a person, what they decide, and learning it as one task."""
