"""Shielding a computation from its caller's speed-for-precision settings."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch


class SharedSetting:
    """A process-wide setting, held at a value for as long as any thread needs it."""

    def __init__(self, owner: Any, name: str, *acceptable: Any) -> None:
        self.owner = owner
        self.name = name
        self.acceptable = acceptable
        self.lock = threading.Lock()
        self.holders = 0
        self.replaced: list[Any] = []

    def __enter__(self) -> None:
        with self.lock:
            self.holders += 1
            if (value := getattr(self.owner, self.name)) not in self.acceptable:
                self.replaced = [value]
                setattr(self.owner, self.name, self.acceptable[0])

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            self.holders -= 1
            if self.replaced and not self.holders:
                setattr(self.owner, self.name, self.replaced.pop())


_backends: Any = torch.backends
_EXACT_PRODUCTS = [
    SharedSetting(backend.matmul, "fp32_precision", "ieee", "none")
    for backend in (_backends.cuda, _backends.mkldnn)
]
_EXACT_CONVOLUTIONS = [
    SharedSetting(_backends.cudnn.conv, "fp32_precision", "ieee"),
    SharedSetting(_backends.cudnn.rnn, "fp32_precision", "ieee"),
    SharedSetting(_backends.mkldnn.conv, "fp32_precision", "ieee", "none"),
]
_REPEATABLE_CUDNN = [
    SharedSetting(_backends.cudnn, "deterministic", True),
    SharedSetting(_backends.cudnn, "benchmark", False),
]


@contextlib.contextmanager
def full_precision(grad: bool = False) -> Iterator[None]:
    """No autocast, TF32 or inference mode, and gradients only if asked. All is put back after."""
    with contextlib.ExitStack() as stack:
        for setting in _EXACT_PRODUCTS + _EXACT_CONVOLUTIONS:
            stack.enter_context(setting)
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(grad))
        yield


@contextlib.contextmanager
def repeatable_convolutions(device: torch.device) -> Iterator[None]:
    """Only cuDNN picks its algorithms by chance or by the clock, so on the CPU nothing changes."""
    with contextlib.ExitStack() as stack:
        for setting in _REPEATABLE_CUDNN if device.type == "cuda" else ():
            stack.enter_context(setting)
        yield


def trains_in_bfloat16(is_wanted: bool, device: torch.device) -> bool:
    return (
        bool(is_wanted) and device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    )
