"""Methods that minimise a stress."""
