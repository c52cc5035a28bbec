"""The neighbour graph, and the weights that methods put on it."""
