"""Driving a solver through Lightning, with checkpoints."""
