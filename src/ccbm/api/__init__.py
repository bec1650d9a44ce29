"""The parts of the Python API that `Project` and the estimator are made of."""
