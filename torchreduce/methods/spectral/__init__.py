"""Methods that take the leading eigenvectors of a matrix of pairs."""
