"""The ranks of a few chosen entries in each row, without sorting the rows."""

import torch
from torch import Tensor

from torchreduce.runtime.dispatch import operation


@operation(cpu=2**18)
def ranks_in_rows(values: Tensor, chosen: Tensor) -> Tensor:
    """The rank, from 1, of each `values[i, chosen[i, j]]` in its row. Ties go to the earlier column."""
    columns = torch.arange(values.shape[1], device=values.device)
    ranks = []
    for column in chosen.split(1, dim=1):
        own = values.gather(1, column)
        ranks.append(torch.where(columns <= column, values <= own, values < own).sum(1))
    return torch.stack(ranks, 1)
