"""Methods that lay out a neighbour graph by forces."""
