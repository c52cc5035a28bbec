"""Where a model keeps what it learned, and in what form it shows it."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchreduce.core.migrations import upgraded
from torchreduce.core.solver import Fitted

_FLOAT32 = torch.finfo(torch.float32)


def apply_in_full_precision(module: Any, fn: Callable[[Tensor], Tensor], recurse: bool) -> Any:
    """`nn.Module._apply`, by which `.to()` works, except that no tensor goes into a type too narrow for it.

    Half precision cannot hold a mean of 1e5, nor float32 a variance of 1e40.
    """
    for child in module.children() if recurse else ():
        child._apply(fn)
    exempt = {id(getattr(module, name)) for name in getattr(module, "follows_half", ())}

    def convert(tensor: Tensor) -> Tensor:
        converted = fn(tensor)
        if id(tensor) in exempt or not _is_too_narrow(converted.dtype, tensor):
            return converted
        return tensor.to(converted.device)

    return nn.Module._apply(module, convert, recurse=False)


def _is_too_narrow(dtype: torch.dtype, tensor: Tensor) -> bool:
    if dtype.itemsize >= tensor.dtype.itemsize:
        return False
    if dtype.itemsize < 4:
        return True
    largest = float(tensor.detach().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0
    return bool(largest) and not _FLOAT32.tiny <= largest <= _FLOAT32.max


class FittedModule(nn.Module):
    """Fitted tensors are buffers, and `tensors` gives them by name. `state_dict` holds all that was learned.

    After a fit on anything but a tensor, the attributes show as arrays and Python numbers. torch expects
    a buffer's own name to give a tensor, so the buffers then have a leading underscore.
    """

    def __init__(self) -> None:
        super().__init__()
        self._plain_names: tuple[str, ...] = ()
        self._half_type: torch.dtype | None = None

    @property
    def tensors(self) -> Any:
        return _Tensors(self._tensors_by_name())

    def set_fitted(self, fitted: Fitted) -> None:
        """Replace all that was learned before."""
        for name in (*self._plain_names, *self._buffers, *self._parameters, *self._modules):
            if name.endswith("_"):
                delattr(self, name)
        self._plain_names = ()
        self.add_fitted(fitted)

    def add_fitted(self, fitted: Fitted) -> None:
        """Keep more with what was learned. It is saved with the rest, and the next fit drops it."""
        gives_arrays = fitted.get("gives_arrays_", getattr(self, "gives_arrays_", False))
        prefix = "_" if gives_arrays else ""
        plain = list(self._plain_names)
        for name, value in fitted.items():
            if isinstance(value, Tensor):
                self.register_buffer(prefix + name, value.contiguous())
            else:
                setattr(self, name, value)
                plain += [] if isinstance(value, nn.Module) else [name]
        self._plain_names = tuple(dict.fromkeys(plain))

    def drop_fitted(self, *names: str) -> None:
        """Forget those of the fitted tensors that no longer hold."""
        for stored in [stored for stored in self._buffers if _public(stored) in names]:
            delattr(self, stored)

    def _make_trainable(self, name: str) -> None:
        """A parameter shows as itself, so that its gradient can be reached."""
        for stored in {name, f"_{name}"} & self._buffers.keys():
            weights = self.get_buffer(stored)
            delattr(self, stored)
            self.register_parameter(name, nn.Parameter(weights))

    def _tensors_by_name(self) -> dict[str, Any]:
        return {_public(name): tensor for name, tensor in (*self._buffers.items(), *self._parameters.items())}

    def _hidden_names(self) -> list[str]:
        return [_public(name) for name in self._buffers if name != _public(name)]

    @property
    def _home(self) -> torch.device:
        return next(itertools.chain(self._buffers.values(), self.buffers(), self.parameters())).device  # type: ignore[union-attr]

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and (hidden := self.__dict__.get("_buffers", {}).get(f"_{name}")) is not None:
            return _as_array(hidden)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_") and (hidden := self.__dict__.get("_buffers", {}).get(f"_{name}")) is not None:
            given = value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
            name = f"_{name}"
            value = given.to(hidden)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._hidden_names()})

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        dtype = fn(torch.zeros(0, dtype=self._half_type or torch.float32, device="cpu")).dtype
        self._half_type = dtype if dtype.itemsize < 4 else None
        return apply_in_full_precision(self, fn, recurse)

    def get_extra_state(self) -> Fitted:
        """The fitted attributes that are not tensors, and the names of those that are."""
        plain = {name: getattr(self, name) for name in self._plain_names}
        return plain | {"tensors": sorted(self._tensors_by_name())}

    def set_extra_state(self, state: Any) -> None:
        """Nothing is left to do: `_load_from_state_dict` needs this state before torch hands it over."""

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._hidden_names():
            destination[prefix + name] = destination.pop(f"{prefix}_{name}")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        if (plain := state_dict.get(prefix + "_extra_state")) is not None:
            plain = dict(plain)
            saved = {name: state_dict[prefix + name] for name in plain.pop("tensors")}
            self._make_room(upgraded(plain, saved), saved)
            state_dict.update({prefix + name: tensor for name, tensor in saved.items()})
        for name in self._hidden_names():
            if prefix + name in state_dict:
                state_dict[f"{prefix}_{name}"] = state_dict.pop(prefix + name)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _make_room(self, plain: Fitted, saved: dict[str, Tensor]) -> None:
        """An unfitted module cannot know the shapes of the saved tensors."""
        modules = self._blank_modules(plain)
        present = self._tensors_by_name() | nn.ModuleDict(dict(self.named_children())).state_dict()
        # Tensors that fit are filled in place, so that an optimiser keeps hold of them.
        if self._plain_names and _shapes(present) == _shapes(saved | nn.ModuleDict(modules).state_dict()):
            self.__dict__.update({name: value for name, value in plain.items() if name != "gives_arrays_"})
            return
        home = self._home if self._plain_names else None
        blanks = {
            name: torch.empty_like(tensor, device=home or tensor.device) for name, tensor in saved.items()
        }
        device = next((blank.device for blank in blanks.values()), None)
        self.set_fitted(plain | blanks | {name: part.to(device) for name, part in modules.items()})

    def _blank_modules(self, plain: Fitted) -> dict[str, nn.Module]:
        """Fitted submodules of the right shapes, for saved weights to be loaded into."""
        return {}


class _Tensors:
    """A namespace that, unlike the standard one, `torch.compile` can trace."""

    def __init__(self, by_name: dict[str, Tensor]) -> None:
        for name, tensor in by_name.items():
            setattr(self, name, tensor)


def _public(name: str) -> str:
    return name.removeprefix("_") if name.endswith("_") else name


def _as_array(tensor: Tensor) -> Any:
    if tensor.ndim == 0:
        return tensor.item()
    array = tensor.detach().cpu().numpy()
    if not tensor.is_cpu:
        array.flags.writeable = False  # a change to this copy would be lost without a word
    return array


def _shapes(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: (value.shape, value.dtype) for name, value in tensors.items() if isinstance(value, Tensor)}
