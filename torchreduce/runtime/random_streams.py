"""Random numbers from a fit's own seed, the same on every device."""

import enum

import numpy as np
import torch
from torch import Tensor


class Purpose(enum.IntEnum):
    """A seed gives each purpose a stream of its own. The numbers decide every result, so never change one."""

    GENERAL = 0
    TSNE_START = 1
    TSNE_RELEASE = 2
    PAIR_ORDER = 3
    FITTED_PAIRS = 4
    SCORED_PAIRS = 5
    PLACEMENT_ANCHORS = 6
    STRESS_STARTS = 7
    KERNEL_LANDMARKS = 8
    KERNEL_SAMPLE = 9
    INVERSE_SAMPLE = 10
    ICA_STARTS = 11
    ICA_WARM_UP = 12
    NMF_STARTS = 13
    NMF_WARM_UP = 14
    NMF_RANK = 15
    HELD_OUT_ROWS = 16
    BATCHES = 17
    LAYERS = 18
    BATCH_NEIGHBORS = 19
    SCORED_ROWS = 20
    SHUFFLED_COLUMNS = 21
    CONSENSUS_ROWS = 22
    NMF_DETAIL = 23
    PARTITION = 24
    RECALL_SAMPLE = 25
    LAYOUT_START = 26
    LAYOUT_NEGATIVES = 27
    MID_NEAR_PAIRS = 28
    PERMUTATIONS = 29
    KEPT_ROWS = 30
    HARMONY = 31
    NOVELTY = 32
    GLOBAL_LAYOUT = 33
    EXTENSION = 34


class RandomStream:
    """A private stream of random numbers. `counters` tell repeats of one purpose apart."""

    def __init__(self, seed: int, purpose: int = Purpose.GENERAL, *counters: int) -> None:
        self.generator = np.random.default_rng([seed, int(purpose), *counters])

    def normal(self, *shape: int, like: Tensor) -> Tensor:
        return torch.from_numpy(self.generator.standard_normal(shape)).to(like.device, like.dtype)

    def uniform(self, *shape: int, like: Tensor) -> Tensor:
        return torch.from_numpy(self.generator.random(shape)).to(like.device, like.dtype)

    def subset(self, n: int, size: int, device: torch.device) -> Tensor:
        """At most `size` distinct numbers below `n`, in random order."""
        return torch.from_numpy(self.generator.choice(n, min(n, size), replace=False)).to(device)
