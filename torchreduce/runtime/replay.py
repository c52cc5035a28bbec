"""Replaying a GPU's launches as one CUDA graph, for iterations that take longer to ask for than to run."""

import functools
import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_side_stream_lock = threading.RLock()


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    result: Any


class Replayer:
    """Calls a function on a GPU: as it is the first time, and from then on by replaying its launches.

    The function must never wait for the GPU, and must change nothing but tensors, in place. It is recorded
    anew for each `key`, shape of a tensor argument, and value of another argument. The next call overwrites
    what it returns.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.pool: Any = None
        self.recordings: dict[Hashable, Recording | None] = {}

    def __call__(self, function: Callable[..., Any], *arguments: Any, key: Hashable = None) -> Any:
        key = key, *(a.shape if isinstance(a, Tensor) else a for a in arguments)
        main = torch.cuda.current_stream(self.device)
        side = _side_stream(self.device)
        with _side_stream_lock, torch.cuda.stream(side):
            side.wait_stream(main)
            result = self._run(function, arguments, key)
            main.wait_stream(side)
        return result

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...], key: Hashable) -> Any:
        if key not in self.recordings:  # kernels are compiled and tried, and libraries make their plans
            self.recordings[key] = None
            return function(*arguments)
        recording = self.recordings[key] = self.recordings[key] or self._record(function, arguments)
        for kept, given in zip(recording.inputs, arguments, strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(given)
        recording.graph.replay()
        return recording.result

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Recording:
        if self.pool is None:  # a graph's memory is a pool apart, which cannot draw on what torch has cached
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        inputs = [a.clone() if isinstance(a, Tensor) else a for a in arguments]
        was_collecting = gc.isenabled()
        gc.disable()  # destroying an earlier graph would spoil this one
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            result = function(*inputs)
        finally:
            if was_collecting:
                gc.enable()
            graph.capture_end()
        self.pool = graph.pool()
        return Recording(graph, inputs, result)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be recorded. There is just one other, since cuBLAS keeps memory for each."""
    return torch.cuda.Stream(device)
