"""The concept bottleneck model: learning it, measuring it and exporting it."""
