"""Linear algebra: centring, eigenvectors, sparse matrices and small optimisers."""
