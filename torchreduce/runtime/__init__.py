"""How work is run: dispatch, threads, vectors, memory, processes' shares and random streams."""
