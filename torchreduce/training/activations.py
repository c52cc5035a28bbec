"""A layer's output as one row for each sample. Its other axes, such as time or pixels, are averaged."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from torchreduce.inputs.rules import Rule

AXES = Rule(
    "two different axes",
    lambda v: isinstance(v, list | tuple) and len(set(v)) == len(v) == 2 and all(type(a) is int for a in v),
)
CHANNELS_FIRST = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.InstanceNorm1d, nn.InstanceNorm2d),
    *(nn.MaxPool1d, nn.AvgPool1d, nn.AdaptiveMaxPool1d, nn.AdaptiveAvgPool1d),
)
FEATURES_LAST = (nn.Linear, nn.Embedding)
# For an output: its axis of samples, if a layer has said so, and its axis of features.
Axes = tuple[int | None, int]


@contextlib.contextmanager
def recording(
    model: nn.Module, layer: nn.Module, batch_size: int | None, axes: tuple[int, int] | None
) -> Iterator[list[Tensor]]:
    """Gives a list, which gets the rows of each call of `layer`.

    An activation or a block of the user's own does not say what its axes are. They are taken to be those
    of the latest output of the same shape whose layer did.
    """
    rows = list[Tensor]()
    by_shape = dict[torch.Size, Axes]()

    def note(part: nn.Module, _: Any, output: Any) -> None:
        if isinstance(tensor := _first_tensor(output), Tensor) and (own := _axes_of(part)):
            # A layer that works on the last axis leaves the others as they were.
            earlier = [said[0] for shape, said in by_shape.items() if shape[:-1] == tensor.shape[:-1]]
            samples = earlier[-1] if own[0] is None and earlier else own[0]
            by_shape[tensor.shape] = samples, own[1]
        if part is not layer:
            return
        if isinstance(tensor, PackedSequence):
            padded, lengths = pad_packed_sequence(tensor, batch_first=True)
            rows.append(padded.detach().float().sum(1) / lengths.to(padded.device)[:, None])
        elif tensor is None:
            raise ValueError("The layer gave no tensor.")
        else:
            rows.append(_as_rows(tensor, axes or by_shape.get(tensor.shape), batch_size))

    with contextlib.ExitStack() as hooks:
        for part in model.modules():
            if part is layer or _axes_of(part):
                hooks.enter_context(part.register_forward_hook(note))
        yield rows


def _first_tensor(output: Any) -> Tensor | PackedSequence | None:
    while isinstance(output, Mapping | list | tuple) and not isinstance(output, PackedSequence):
        output = next(iter(output.values() if isinstance(output, Mapping) else output), None)
    return output if isinstance(output, Tensor | PackedSequence) else None


def _axes_of(layer: nn.Module) -> Axes | None:
    if isinstance(layer, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
        layer = layer.self_attn
    if isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
        return int(not layer.batch_first), -1
    return (
        (0, 1)
        if isinstance(layer, CHANNELS_FIRST)
        else (None, -1)
        if isinstance(layer, FEATURES_LAST)
        else None
    )


def _as_rows(output: Tensor, axes: Axes | None, batch_size: int | None) -> Tensor:
    output = output.detach().to(torch.float32, copy=True)  # the next layer may work in place
    if output.ndim <= 2:
        return output.reshape(len(output), -1)
    samples, features = axes or (None, 1 if output.ndim > 3 else None)  # images have their channels first
    if samples is None:  # the first axis, unless only the second has the batch's size
        samples = int(batch_size is not None and output.shape[0] != batch_size == output.shape[1])
    places = range(-output.ndim, output.ndim)
    if features is not None and samples in places and features in places:
        is_distinct = (samples - features) % output.ndim != 0
        if is_distinct and batch_size in (None, output.shape[samples]):
            return output.movedim((samples, features), (0, 1)).flatten(2).mean(2)
    raise ValueError(
        f"The layer's output has the shape {tuple(output.shape)}, and its axes are unclear. Give "
        "EmbeddingMonitor those of the samples and the features: axes=(0, 2) for (batch, tokens, width), "
        "axes=(0, 1) for (batch, channels, length), or axes=(1, 2) for (time, batch, width)."
    )
