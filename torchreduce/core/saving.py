"""Saved models: `{format_version, method, params, state_dict}`, as tensors and plain data only."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from torchreduce.core.registry import class_named, name_of
from torchreduce.inputs.parameters import DEVICE
from torchreduce.io.files import read_tensors, write_tensors
from torchreduce.runtime.devices import on_best_device

FORMAT_VERSION = 2
OWN_MODULE = "<the user's module>"  # stands in the parameters for code, which is never saved
_KIND = "a torchreduce model"


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    write_tensors({"format_version": FORMAT_VERSION, **describe(model)}, path)


def load(path: str | os.PathLike[str], *, device: str | torch.device = "auto", **modules: Any) -> Any:
    """Open a saved model on `device`. No code in the file is run.

    A network that was given your own `encoder` or `decoder` needs a module of the same shape again,
    as `load(path, encoder=...)`. So does a `metric` that is a function.
    """
    DEVICE.check("device", device)
    saved = check_format(read_tensors(path, _KIND), path, _KIND)
    try:
        model = rebuild(saved, modules)
    except (KeyError, TypeError, RuntimeError, AttributeError) as error:
        raise ValueError(f"{path} does not hold a model that this torchreduce can build: {error}") from error
    return on_best_device(model.to, device)


def check_format(saved: Any, path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    if not isinstance(saved, dict) or not isinstance(saved.get("format_version"), int):
        raise ValueError(f"{path} is not {kind}.")
    if saved["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {saved['format_version']}, and this torchreduce reads up to "
            f"{FORMAT_VERSION}. Upgrade torchreduce."
        )
    return saved


def describe(model: Any) -> dict[str, Any]:
    if isinstance(model, nn.Sequential):
        return {"method": name_of(type(model)), "steps": [describe(step) for step in model]}
    check_is_fitted(model)
    return {
        "method": name_of(type(model)),
        "params": _plain(model.get_params(deep=False)),
        "state_dict": _plain(model.state_dict()),
    }


def rebuild(saved: dict[str, Any], modules: dict[str, Any]) -> Any:
    kind = class_named(saved["method"])
    if issubclass(kind, nn.Sequential):
        *first, last = saved["steps"]
        return kind(*(rebuild(step, {}) for step in first), rebuild(last, modules))
    needed = {
        name for name, value in saved["params"].items() if isinstance(value, str) and value == OWN_MODULE
    }
    if needed != modules.keys():
        wanted = "".join(f", {name}=..." for name in sorted(needed))
        raise ValueError(f"Open this model with load(path{wanted}): a file holds weights, never code.")
    model = kind(**saved["params"] | modules)
    model.load_state_dict(saved["state_dict"])
    return model


def _plain(value: Any) -> Any:
    """`value` in the types that `weights_only=True` loads."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)  # a view would save all that it is a view of
    if callable(value):
        return OWN_MODULE
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    if isinstance(value, np.generic):
        return _plain(value.item())
    if hasattr(value, "__array__"):
        return torch.from_numpy(np.array(value, order="C"))
    return value if value is None or type(value) in (bool, int, float, str) else str(value)
