"""Bringing a model of an earlier format up to the present one. Solvers upgrade their own state."""

import torch
from torch import Tensor

from torchreduce.core.solver import Fitted


def upgraded(plain: Fitted, tensors: dict[str, Tensor]) -> Fitted:
    """The plain attributes; `tensors` gains what it lacks. Its keys tell a `state_dict`'s version."""
    if not plain or "approximation_" in plain:
        return plain
    shortcut = "fitted to a sample of the pairs" if plain.get("stress_is_estimate_") else None
    if {"eigenvalues_", "anchors_"} <= tensors.keys() and len(tensors["anchors_"]) < len(
        tensors["embedding_"]
    ):
        shortcut = f"built on {len(tensors['anchors_']):,} landmarks"
    if "kl_divergence_" in tensors and len(tensors["embedding_"]) > 3000:
        shortcut = "repulsion that may be approximate"
    if "fill_" in tensors:  # preprocessing, which kept every column
        plain = plain | {"total_": None}
        tensors["features_"] = torch.arange(len(tensors["fill_"]), device=tensors["fill_"].device)
    return plain | {"approximation_": shortcut}
