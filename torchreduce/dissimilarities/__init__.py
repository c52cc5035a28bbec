"""Dissimilarities between the rows of numeric and mixed tables."""
