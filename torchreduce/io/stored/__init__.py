"""Tables that come in several files, or that stay on disk and are read a tile at a time."""
