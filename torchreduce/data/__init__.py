"""File readers and Lightning data modules."""
