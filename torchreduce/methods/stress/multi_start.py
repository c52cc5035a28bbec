"""Many starts of a small problem at once, each taken just far enough to show where it would end.

They move by majorisation with momentum, on whole float32 matrices. Only the best goes on to L-BFGS.
"""

from collections.abc import Callable

import torch
from torch import Tensor

MOST_ROWS = 700
ITERATIONS = (50, 20, 20)  # after each stretch, the worse half of the maps is dropped
BLURRED_ITERATIONS = 38
MOST_BLUR = 0.6  # as a share of the usual distance
AGREEMENT, FEWEST_TO_AGREE = 1e-4, 4  # a race ends early if the maps that are left differ by less than this
BETWEEN_REFITS = 8
Refit = Callable[[Tensor], Tensor]  # the targets that suit the distances of some maps, (maps, n, n)


class MultiStart:
    """For Σ w(e - d)², given symmetric matrices. With `refit`, the targets d follow each map."""

    def __init__(self, d: Tensor, w: Tensor, refit: Refit | None = None) -> None:
        laplacian = w.double().sum(1).diag() - w
        self.inverse = torch.linalg.inv_ex(laplacian + laplacian.trace() / len(w) ** 2).inverse.float()
        self.d = d.float()
        self.w = w.float()
        self.refit = refit
        self.size = float((w * d.square()).sum())

    @torch.inference_mode()
    def best_of(self, starts: Tensor) -> tuple[int, Tensor]:
        """Which of the starts, (maps, n, k), does best, and where it has got to."""
        y = ahead = starts.mT.float().contiguous()
        numbers = torch.arange(len(y), device=y.device)
        ages = y.new_zeros(len(y), 1, 1)
        room = y.new_empty(len(y), *self.d.shape)
        # Blurred distances let points pass each other. Each map gets more blur than the last, and it fades.
        blur = torch.linspace(0, MOST_BLUR, len(y), device=y.device)[:, None, None].square()
        blur *= self.size / self.w.sum()
        for stretch, count in enumerate(ITERATIONS):
            for iteration in range(count):
                fade = 0 if stretch else max(0, 1 - iteration / BLURRED_ITERATIONS) ** 2
                squares = _squared_distances(ahead, room[: len(y)], fade * blur if fade else 0)
                if iteration == 0 or (self.refit and iteration % BETWEEN_REFITS == 0):
                    pulls = self.w * self._targets(squares)
                before = y
                y = self._majorise(ahead, squares.rsqrt_().mul_(pulls))
                is_on_course = ((y - ahead) * (y - before)).sum((1, 2), keepdim=True) > 0
                ages = (ages + 1) * is_on_course
                ahead = torch.lerp(before, y, 2 - 3 / (ages + 3))
            losses = self._losses(y, room[: len(y)])
            kept = losses.argsort(stable=True)[: -(-len(y) // 2)]
            y = y[kept]
            ahead = ahead[kept]
            numbers = numbers[kept]
            ages = ages[kept]
            if len(kept) > FEWEST_TO_AGREE and losses[kept[-1]] <= losses[kept[0]] * (1 + AGREEMENT):
                break
        return int(numbers[0]), y[0].T

    def _majorise(self, y: Tensor, ratios: Tensor) -> Tensor:
        """Guttman's transform. A row of ones gives the ratios' sums in the same product."""
        sums = torch.nn.functional.pad(y, (0, 0, 0, 1), value=1.0) @ ratios
        return (y * sums[:, -1:] - sums[:, :-1]) @ self.inverse

    def _targets(self, squares: Tensor) -> Tensor:
        if not self.refit:
            return self.d
        targets = self.refit(squares.sqrt()).nan_to_num_()
        sizes = targets.square().flatten(1) @ self.w.flatten()
        return targets.mul_((self.size / sizes).sqrt()[:, None, None])  # or the maps would shrink to a point

    def _losses(self, y: Tensor, room: Tensor) -> Tensor:
        targets = self._targets(squares := _squared_distances(y, room))
        return squares.sqrt_().sub_(targets).square_().mul_(self.w).sum((1, 2)).nan_to_num(torch.inf)


def _squared_distances(y: Tensor, out: Tensor, blur: Tensor | float = 0) -> Tensor:
    """From one product. They are a little too large, so that rounding makes none of them negative."""
    lengths = y.square().sum(1, keepdim=True).mul_(1 + 2e-6).add_(blur / 2 + 1e-30)
    ones = torch.ones_like(lengths)
    return torch.bmm(torch.cat([-2 * y, lengths, ones], 1).mT, torch.cat([y, ones, lengths], 1), out=out)
