"""What every method is built on: the estimator bases, the solver, saving and chains."""
