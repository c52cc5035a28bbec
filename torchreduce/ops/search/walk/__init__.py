"""Approximate neighbours on the CPU: a rough graph of each kind of rows, and the walk that improves it."""
