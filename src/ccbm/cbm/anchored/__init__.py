"""The default strategy. The method is in `learner`, and the other modules support it."""
