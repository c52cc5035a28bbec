"""The page to explore a map in: one file that needs no network."""
