"""A run's folder, and all that goes into it."""
