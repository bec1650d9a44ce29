"""Learning with stored examples of earlier tasks, for any model that maps inputs to logits."""
