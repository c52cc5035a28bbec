"""Two pretend GPUs, on which the product's real CUDA branches run with values from the CPU.

Tensors stay ordinary, so autograd works. Only Python is told that they are elsewhere. This shows nothing of
time, of CUDA's rounding or of NCCL. Once installed, it lasts as long as the process.
"""

import contextlib
import functools
import types

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from tests.gpu.meter import HOST, Meter, place_of, tensors_in
from torchreduce.runtime.dispatch import Operation
from torchreduce.runtime.replay import Replayer

GPUS, CARD_BYTES = 2, 8 * 10**9
meter = Meter(CARD_BYTES)
state = types.SimpleNamespace(current=0, in_trial=False, tried=set(), used=set())
ANSWERS = {
    Tensor.device.__get__: lambda place: place,
    Tensor.is_cpu.__get__: lambda place: False,
    Tensor.is_cuda.__get__: lambda place: place.type == "cuda",
    Tensor.is_mps.__get__: lambda place: place.type == "mps",
    Tensor.get_device: lambda place: place.index,
}
FROM_HOST_DATA = (torch.tensor, torch.as_tensor, torch.asarray)


def _exactly(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if device.type in ("cuda", "mps") and device.index is None:
        return torch.device(device.type, state.current * (device.type == "cuda"))
    if device.type == "cuda" and device.index >= GPUS:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return device


@contextlib.contextmanager
def unseen():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _copied(tensor, place, is_blocking=True):
    with unseen():
        copy = tensor.clone()
    if is_blocking or place == HOST:
        meter.wait()
    else:
        meter.launch([copy])
    return copy if place == HOST else meter.settle(copy, place)


def _move(tensor, device, dtype=None, is_blocking=True, copy=False, memory_format=None):
    source = place_of(tensor)
    target = source if device is None else _exactly(device)
    if target.type == "meta":
        return tensor.to(target)
    if target == source:
        return tensor.to(
            dtype or tensor.dtype, copy=copy, memory_format=memory_format or torch.preserve_format
        )
    if not tensor.requires_grad or not torch.is_grad_enabled():
        with unseen():
            converted = tensor.to(dtype or tensor.dtype)
        return _copied(converted, target, is_blocking)
    return _Move.apply(tensor, source, target, dtype or tensor.dtype)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, source, target, dtype):
        context.origin = source, tensor.dtype
        return _move(tensor.detach(), target, dtype)

    @staticmethod
    def backward(context, gradient):
        meter.place = None if context.origin[0] == HOST else context.origin[0]  # for the steps before this
        return _move(gradient, *context.origin), None, None, None


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    device = place_of(args[0]) if args and isinstance(args[0], Tensor) else device
    return _move(tensor, device, dtype, not non_blocking, copy, memory_format)


MOVES = {
    Tensor.to: _to,
    Tensor.cpu: lambda tensor: _move(tensor, HOST),
    Tensor.cuda: lambda tensor, device="cuda": _move(tensor, device),
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.tolist: lambda tensor: _move(tensor.detach(), HOST).tolist(),
    Tensor.new_tensor: lambda like, data, dtype=None, device=None: _move(
        torch.tensor(data, dtype=dtype or like.dtype, device="cpu"), device or place_of(like)
    ),
}


class Disguise(TorchFunctionMode):
    """Sees the calls as Python makes them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in MOVES:
            return MOVES[function](*args, **kwargs)
        asked = None if kwargs.get("device") is None else _exactly(kwargs["device"])
        places = (place for place in map(place_of, tensors_in((args, kwargs))) if place != HOST)
        place = asked or next(places, HOST)
        if function is torch._C._nn._parse_to or place.type == "meta":
            return function(*args, **kwargs)
        if function in FROM_HOST_DATA and asked:
            return _move(function(*args, **kwargs | {"device": "cpu"}), asked)
        if place == HOST and asked and next(places, None):  # as in zeros_like(on_gpu, device="cpu")
            with unseen():
                return function(*args, **kwargs)
        if place != HOST and function is Tensor.__deepcopy__:
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if place != HOST and function in ANSWERS:
            return ANSWERS[function](place)
        if place != HOST and function in (Tensor.numpy, Tensor.__array__):
            if kwargs.get("force"):
                return _move(args[0].detach(), HOST).numpy()
            raise TypeError(f"can't convert {place} device type tensor to numpy. Use Tensor.cpu().")
        outer, meter.place = meter.place, None if place == HOST else place
        try:
            return function(*args, **kwargs | ({"device": "cpu"} if asked else {}))
        finally:
            meter.place = outer


@functools.cache
def _binder(kernel):
    return create_function_from_signature(
        kernel.signature, kernel.params, make_backend(GPUTarget("cuda", 90, 32))
    )


def _record_launch(kernel, *args, grid, warmup, **options):
    """Triton's own key tells which binary a launch would run."""
    tensors = list(tensors_in(args))
    assert all(tensor.device == torch.device("cuda", state.current) for tensor in tensors), kernel
    assert all(tensor.is_contiguous() for tensor in tensors), kernel
    with unseen():
        meter.launch(tensors)
        binary = kernel.__name__, str(_binder(kernel)(*args, **options)[1:])
    (state.tried if state.in_trial else state.used).add(binary)


def _with_values_of_the_definition(load):
    def load_stand_in(operation, backend):
        kernel = load(operation, backend)

        def stand_in(*args):
            # The real wrapper makes its buffers and launches, which compute nothing.
            promised, place = [(t.shape, t.dtype) for t in tensors_in(kernel(*args))], args[0].device
            with unseen():
                result = operation.definition(*args)
                if isinstance(result, Tensor | tuple):
                    parts = [
                        meter.settle(t.detach().clone(memory_format=torch.contiguous_format), place)
                        for t in tensors_in(result)
                    ]
                    assert [(t.shape, t.dtype) for t in parts] == promised
                    return tuple(parts) if isinstance(result, tuple) else parts[0]
            return result

        return stand_in if backend == "cuda" else kernel

    return load_stand_in


def _marked_as_trial(trial):
    def marked(*args):
        outer = state.in_trial, meter.unrepeatable
        state.in_trial, meter.unrepeatable = True, set()  # a trial's result is thrown away
        try:
            return trial(*args)
        finally:
            state.in_trial, meter.unrepeatable = outer

    return marked


def _as_if_replayed(replayer, function, *arguments, key=None):
    """Runs the function each time, and holds it to what a recording allows."""
    key = key, *(a.shape if isinstance(a, Tensor) else a for a in arguments)
    waits, result = meter.tally.waits.copy(), function(*arguments)
    assert key not in replayer.recordings or meter.tally.waits == waits, meter.tally.waits - waits
    replayer.recordings[key] = None
    return result


def _select(device):
    before, index = state.current, device if isinstance(device, int) else _exactly(device).index
    state.current = before if index < 0 else index
    return before


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        super().__init__()


def install():
    properties = types.SimpleNamespace(name="pretend GPU", major=9, minor=0)
    answers = {
        "is_available": True,
        "device_count": GPUS,
        "get_device_name": properties.name,
        "get_device_capability": (9, 0),
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "memory_reserved": 0,
        "memory_allocated": 0,
        "get_rng_state_all": [],
        **dict.fromkeys(["_lazy_init", "init", "synchronize", "empty_cache", "manual_seed_all"]),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.is_bf16_supported = lambda including_emulation=True: including_emulation
    torch.cuda.current_device = lambda: state.current
    torch.cuda.set_device = torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = _select
    torch.cuda.mem_get_info = lambda device=None: (meter.size - meter.held, meter.size)
    torch.cuda.get_rng_state, torch.cuda.set_rng_state = lambda *_: torch.get_rng_state(), lambda *_: None
    torch.optim.Optimizer._accelerator_graph_capture_health_check = lambda self: None
    torch._C._cuda_clearCublasWorkspaces = lambda: None
    torch.Generator = _Generator
    Replayer.__call__ = _as_if_replayed
    JITFunction.run = _record_launch
    Operation._import = _with_values_of_the_definition(Operation._import)
    Operation._try_cuda_kernel = _marked_as_trial(Operation._try_cuda_kernel)
    meter.__enter__()
    Disguise().__enter__()
