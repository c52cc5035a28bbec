"""Values for pairs of rows: dissimilarities, stresses and ranks."""
