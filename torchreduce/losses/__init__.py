"""The methods' objectives as modules with true gradients, for use in any network."""

from torchreduce.losses.negentropy import NegentropyLoss
from torchreduce.losses.pair_losses import NonmetricStressLoss, SammonLoss, StressLoss, TSNELoss, UMAPLoss

__all__ = ["NegentropyLoss", "NonmetricStressLoss", "SammonLoss", "StressLoss", "TSNELoss", "UMAPLoss"]
