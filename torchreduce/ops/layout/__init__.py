"""The forces and steps that move the points of a map."""
