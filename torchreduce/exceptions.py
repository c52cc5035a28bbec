"""The warnings that torchreduce gives, so that they can be filtered by class."""

from sklearn.exceptions import ConvergenceWarning

__all__ = [
    "CollapseWarning",
    "ConvergenceWarning",
    "DeviceFallbackWarning",
    "DisconnectedGraphWarning",
    "GaussianSourcesWarning",
    "KernelFallbackWarning",
    "MixedProcessorsWarning",
    "RankWarning",
    "UnrelatedRowsWarning",
    "UnseenLevelWarning",
]


class RankWarning(UserWarning):
    """More components were asked for than the data has independent directions."""


class GaussianSourcesWarning(UserWarning):
    """Some of ICA's sources are so near Gaussian that any rotation of them would do as well."""


class CollapseWarning(UserWarning):
    """The stress is near zero because groups have shrunk to points, not because the map is good."""


class DisconnectedGraphWarning(UserWarning):
    """The neighbour graph is in several pieces, which are mapped one by one."""


class UnrelatedRowsWarning(UserWarning):
    """Some rows are like no other, so the map has no place for them."""


class UnseenLevelWarning(UserWarning):
    """New rows hold a category that the model was not fitted on."""


class MixedProcessorsWarning(RuntimeWarning):
    """A job's processes round differently, so the first fits alone."""


class KernelFallbackWarning(RuntimeWarning):
    """A Triton kernel cannot be used, so its slower torch definition runs instead."""


class DeviceFallbackWarning(RuntimeWarning):
    """There is a GPU, but it cannot be used or has too little memory, so the CPU does the work."""
