"""Where candidate concepts come from: a language model, a file, or the built-in vocabulary."""
