"""Find the labels that need a person: training labels that look wrong, and photos that have none."""
