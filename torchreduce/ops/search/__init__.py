"""Finding equal and nearest rows, and weighting them."""
