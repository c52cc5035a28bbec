"""What a real GPU would spend on the operations that a pretend one is given, and what it would refuse."""

import collections
import dataclasses
import sys
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode

HOST = torch.device("cpu")
NO_KERNEL = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"),
    *("_local_scalar_dense", "_linalg_check_errors", "is_set_to", "_nnz", "sparse_dim", "dense_dim"),
    *("sparse_compressed_tensor", "is_same_size", "item", "is_nonzero"),
}
# The host needs their answer, or the size of it, before it can go on.
WAITING = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_consecutive", "unique_dim", "_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
TAKING_HOST_SCALARS = {"fill_", "masked_fill", "masked_fill_", "index_fill_", "where", "to", *INDEXING}
# Their order of summing varies on CUDA, or torch refuses them under use_deterministic_algorithms.
UNORDERED_SUMS = {"cumsum", "cumsum_", "scatter_add", "scatter_add_", "index_add", "index_add_", "histc"}
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "matmul"}
NO_DETERMINISTIC_FORM = {
    "aten::median.dim",
    "aten::nanmedian.dim",
    "aten::kthvalue",
    "aten::put_",
    "aten::put",
}


@dataclasses.dataclass
class Tally:
    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)  # by line of code
    waits: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    bytes_moved: int = 0  # each launch's tensors, once
    float64_work: int = 0  # multiplications in float64 products and transforms
    peak: int = 0
    peak_at: str = ""
    devices: set = dataclasses.field(default_factory=set)


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def storages_of(tensor):
    """The one that holds the values comes first."""
    if tensor.layout == torch.strided:
        return [tensor.untyped_storage()]
    with torch._C._DisableTorchDispatch():
        if tensor.layout == torch.sparse_coo:
            parts = tensor._values(), tensor._indices()
        elif tensor.layout == torch.sparse_csr:
            parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
        else:
            parts = tensor.values(), tensor.row_indices(), tensor.ccol_indices()
    return [part.untyped_storage() for part in parts]


def place_of(tensor):
    """A pretend tensor is an ordinary one whose storage has been given a place."""
    return getattr(storages_of(tensor)[0], "place", HOST)


def present_line():
    frame = sys._getframe(1)
    while frame and "/torchreduce/" not in frame.f_code.co_filename:
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}" if frame else "outside"


class Meter(TorchDispatchMode):
    """Sees the operations after torch has broken them down, those of backward passes included."""

    def __init__(self, size):
        super().__init__()
        self.tally, self.held, self.size, self.unrepeatable = Tally(), 0, size, set()
        self.place = None  # of the call under way, whose temporaries go there too

    def reset(self):
        self.tally = Tally(peak=self.held)
        return self.tally

    def settle(self, tensor, place):
        if place.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("The MPS framework doesn't support float64.")
        self.tally.devices.add(str(place))
        for storage in storages_of(tensor):
            if not hasattr(storage, "place"):
                self._reach(self.held + storage.nbytes())
                storage.place, self.held = place, self.held + storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        return tensor

    def launch(self, tensors):
        self.tally.launches[present_line()] += 1
        self.tally.bytes_moved += sum(
            t.nbytes if t.layout == torch.strided else sum(s.nbytes() for s in storages_of(t))
            for t in tensors
        )

    def wait(self):
        self.tally.waits[present_line()] += 1

    def _reach(self, held):
        if held > self.size:
            raise torch.OutOfMemoryError(f"The pretend GPU is out of memory at {present_line()}.")
        if held > self.tally.peak:
            self.tally.peak, self.tally.peak_at = held, present_line()

    def _release(self, size):
        self.held -= size

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function._schema.name.partition("::")[2]
        with torch._C.DisableTorchFunction():
            inputs = list(tensors_in((args, kwargs)))
            places = [place_of(tensor) for tensor in inputs]
            place = next((place for place in places if place != HOST), None if inputs else self.place)
            if place is None:
                return function(*args, **kwargs)
            _refuse_mixture(function, name, args, inputs, places)
            result = function(*args, **kwargs)
            given = {id(s): s for tensor in inputs for s in storages_of(tensor)}
            outputs = [t for t in tensors_in(result) if id(storages_of(t)[0]) not in given]
            for tensor in outputs:
                self.settle(tensor, place)
            if name not in NO_KERNEL and (outputs or function._schema.is_mutable):
                self.launch(
                    [*(() if name.endswith("_like") or name.startswith("new_") else inputs), *outputs]
                )
            if _waits(name, args, kwargs, inputs, places):
                self.wait()
            self._note_hazards(function, name, args, inputs, outputs)
        return result

    def _note_hazards(self, function, name, args, inputs, outputs):
        if name == "_cdist_backward":  # its CUDA kernel writes every difference before it sums them
            self._reach(self.held + args[0].nbytes * args[1].shape[-1])
        if name in ("sort", "_unique2"):  # a radix sort has a second buffer, and one for the positions
            self._reach(self.held + args[0].nbytes + 16 * args[0].numel())
        if name == "_pdist_backward":
            self._reach(self.held + len(args[1]) * args[1].nbytes)
        if outputs and outputs[0].dtype in (torch.float64, torch.complex128):
            depth = inputs[-2].shape[-1] if name in PRODUCTS else 20 * name.startswith("_fft")
            self.tally.float64_work += depth * outputs[0].numel()
        if (
            function.name() in NO_DETERMINISTIC_FORM
            or (name in PRODUCTS and any(t.layout != torch.strided for t in inputs))
            or (name in UNORDERED_SUMS and args[0].is_floating_point() and _may_collide(name, args))
        ):
            self.unrepeatable |= {f"{name} at {present_line()}"} - {f"{name} at outside"}


def _may_collide(name, args):
    return not name.startswith("index_add") or len(args[2].unique()) < len(args[2])


def _refuse_mixture(function, name, args, inputs, places):
    if len(set(places)) <= 1 or name == "copy_":
        return
    takes_scalars = (
        torch.Tag.pointwise in function.tags
        or name in TAKING_HOST_SCALARS
        or name.startswith(("_foreach", "_fused"))
    )
    excused = [id(t) for t in tensors_in(args[1])] if name in INDEXING else []
    strays = [
        t
        for t, place in zip(inputs, places, strict=True)
        if place == HOST and id(t) not in excused and (t.ndim or not takes_scalars)
    ]
    writes_to_host = (function._schema.is_mutable or name in INDEXING) and places[0] == HOST
    if strays or writes_to_host or len(set(places) - {HOST}) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {places}.")


def _waits(name, args, kwargs, inputs, places):
    if name in INDEXING:
        is_masked_fill = name != "index" and place_of(args[2]) == HOST and len(args[1]) == 1
        return any(
            (t.dtype == torch.bool and not is_masked_fill) or place_of(t) == HOST for t in tensors_in(args[1])
        )
    return (
        name in WAITING
        or (name == "copy_" and HOST in places and (places[0] == HOST or not (args[2:] and args[2])))
        or (name == "repeat_interleave" and kwargs.get("output_size") is None)
        or (name == "segment_reduce" and kwargs.get("lengths") is not None and not kwargs.get("unsafe"))
    )
