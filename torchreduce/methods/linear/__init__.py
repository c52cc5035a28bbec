"""Methods that write the rows as sums of components."""
