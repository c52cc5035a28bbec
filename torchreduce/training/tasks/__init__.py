"""One file for each value of `task=`. Its `run` gives the scores."""
