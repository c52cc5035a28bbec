"""A network's gradients and AdamW's step on them, in any precision and on any number of processes."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchreduce.runtime.precision import repeatable_convolutions, trains_in_bfloat16
from torchreduce.runtime.shard import Shard


class Descent:
    def __init__(self, model: nn.Module, weight_decay: float, mixed_precision: bool, shard: Shard) -> None:
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.device = self.weights[0].device
        self.shard = shard
        self.wants_bfloat16 = mixed_precision
        for weight in self.weights:
            weight.data = shard.agreed(weight.data)
        groups: list[dict[str, Any]] = [
            {"params": [weight for weight in self.weights if weight.ndim > 1]},
            {"params": [weight for weight in self.weights if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=float(weight_decay), fused=True
        )
        self.configure("auto", None, None)

    def configure(self, precision: str, clip: float | None, clip_by: str | None) -> None:
        is_float16 = precision == "16-mixed" and self.device.type == "cuda"
        self.is_mixed = precision.endswith("mixed") or (
            precision == "auto" and trains_in_bfloat16(self.wants_bfloat16, self.device)
        )
        self.half_type = torch.float16 if is_float16 else torch.bfloat16
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=is_float16)  # small gradients would be 0
        self.clip_value = clip
        self.clips_each_value = clip_by == "value"

    def loss_and_gradients(self, loss_of_batch: Callable[[], Tensor]) -> tuple[Any, ...]:
        self.optimizer.zero_grad()
        with (
            torch.enable_grad(),
            repeatable_convolutions(self.device),
            torch.autograd.set_multithreading_enabled(False),
        ):
            # Inside a caller's own autocast, cached copies of the weights would never be renewed.
            with torch.autocast(self.device.type, self.half_type, self.is_mixed, cache_enabled=False):
                loss = loss_of_batch()
            self.scaler.scale(loss).backward()
        return loss.detach(), *(weight.grad for weight in self.weights)

    def step(self, gradients: Sequence[Tensor | None], learning_rate: float) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        if self.shard.world > 1:
            self._average([gradient for gradient in gradients if gradient is not None])
        if self.clip_value:
            self.scaler.unscale_(self.optimizer)
            clip = nn.utils.clip_grad_value_ if self.clips_each_value else nn.utils.clip_grad_norm_
            clip(self.weights, self.clip_value)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _average(self, gradients: list[Tensor]) -> None:
        """In one message."""
        means = self.shard.sum(torch.cat([gradient.flatten() for gradient in gradients])) / self.shard.world
        for gradient, mean in zip(gradients, means.split([part.numel() for part in gradients]), strict=True):
            gradient.copy_(mean.view(gradient.shape))

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])
