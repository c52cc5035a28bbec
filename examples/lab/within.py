"""A lab's own method with a side input: principal axes of rows centred on their batch. From this folder:

PYTHONPATH=. torchreduce --config-dir configs method=within data=file data.path=FILE +data.batch=COLUMN
"""

import torch

from torchreduce.core.reducer import Reducer
from torchreduce.core.side_inputs import SideInput
from torchreduce.core.solver import Saved, Solver
from torchreduce.runtime.random_streams import RandomStream


class WithinBatchPCA(Reducer):
    side_inputs = {"batch": SideInput("classes", is_required=True, in_transform=True)}  # noqa: RUF012

    def __init__(self, n_components=2, steps=30, random_state=0, device="auto", verbose=False):
        super().__init__(n_components, device, verbose)
        self.steps = steps
        self.random_state = random_state

    def _solver(self, problem):
        return WithinBatchSolver(problem, self.n_components, self.steps)

    def _map(self, x, batch):
        return (x - self.tensors.means_[batch]) @ self.tensors.components_.T


class WithinBatchSolver(Solver):
    """Power iteration. Each process works on its own rows, and the sums are shared."""

    axes: Saved[torch.Tensor]
    iteration: Saved[int]

    def __init__(self, problem, k, steps):
        self.device = problem.device
        self.shard = problem.shard
        self.most_steps = steps
        x = problem.own_rows.whole()
        batch = problem.own("batch")
        sizes = problem.side["batch"].bincount()
        totals = self.shard.sum(x.new_zeros(len(sizes), x.shape[1]).index_add(0, batch, x))
        self.means = totals / sizes[:, None]
        self.centred = x - self.means[batch]
        self.axes = RandomStream(problem.seed).normal(x.shape[1], k, like=x)
        self.iteration = 0

    def step(self):
        self.axes = torch.linalg.qr(self.shard.sum(self.centred.T @ (self.centred @ self.axes))).Q
        self.iteration += 1
        self.done = self.iteration == self.most_steps

    def result(self):
        return {"means_": self.means, "components_": self.axes.T}
