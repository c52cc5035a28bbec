"""One file a method: the estimator, and the solver that fits it."""
