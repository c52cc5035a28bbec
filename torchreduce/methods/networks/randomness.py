"""Giving torch's layers a generator of the fit's own, in place of the global one that all threads share."""

import functools
import threading
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_global_generators = threading.Lock()


class OwnRandomness(TorchDispatchMode):
    """In this thread alone, every random operation draws from generators that start at `seed`."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator_on = functools.cache(lambda device: torch.Generator(device).manual_seed(seed))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or opening a saved network would wait a second for the compiler's imports

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in function.tags or kwargs.get("generator"):
            return function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
        generator = self.generator_on(device)
        if seeded := _overload_with_generator(function):
            return seeded(*args, **kwargs | {"generator": generator})
        return _with_borrowed_generator(generator, functools.partial(function, *args, **kwargs))


@functools.cache
def _overload_with_generator(function: Any) -> Any:
    def arguments(overload: Any) -> set[str]:
        return {argument.name for argument in overload._schema.arguments}

    packet = function.overloadpacket
    wanted = arguments(function) | {"generator"}
    overloads = (function, *(getattr(packet, name) for name in packet.overloads()))
    return next((overload for overload in overloads if arguments(overload) == wanted), None)


def _with_borrowed_generator(own: torch.Generator, operation: Any) -> Any:
    """For the few operations that take no generator, such as CUDA's fused dropout."""
    shared = torch.default_generator
    if own.device.type == "cuda":
        index = torch.cuda.current_device() if own.device.index is None else own.device.index
        shared = torch.cuda.default_generators[index]
    with _global_generators:
        before = shared.get_state()
        shared.set_state(own.get_state())
        try:
            return operation()
        finally:
            own.set_state(shared.get_state())
            shared.set_state(before)
