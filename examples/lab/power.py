"""A lab's own method: principal axes by power iteration. From this folder:

PYTHONPATH=. torchreduce --config-dir configs method=power
"""

import torch

from torchreduce.core.diagnostics import Advice, Loadings, Picture, Score
from torchreduce.core.reducer import Reducer
from torchreduce.core.solver import Saved, Solver
from torchreduce.runtime.random_streams import RandomStream


class PowerPCA(Reducer):
    advice = Advice(pca_first=20)

    def __init__(self, n_components=2, steps=30, random_state=0, device="auto", verbose=False):
        super().__init__(n_components, device, verbose)
        self.steps, self.random_state = steps, random_state

    def _solver(self, problem):
        return PowerSolver(problem, self.n_components, self.steps)

    def _map(self, x):
        return (x - self.tensors.mean_) @ self.tensors.components_.T

    def diagnostics(self):
        yield Score("last_move", self.moves_[-1], "How far the axes still moved in the last step.")
        yield Picture("moves", "How far the axes moved in each step.", lambda ax: ax.semilogy(self.moves_))
        yield Loadings(self.tensors.components_, are_axes=True)


class PowerSolver(Solver):
    axes: Saved[torch.Tensor]
    moves: Saved[list[float]]

    def __init__(self, problem, k, steps):
        x = problem.rows.whole()
        self.device, self.most_steps, self.mean = problem.device, steps, x.mean(0)
        self.centred = x - self.mean
        self.axes, self.moves = RandomStream(problem.seed).normal(len(self.mean), k, like=self.mean), []

    def step(self):
        axes = torch.linalg.qr(self.centred.T @ (self.centred @ self.axes)).Q
        self.moves = [*self.moves, float((axes.abs() - self.axes.abs()).norm())]
        self.axes, self.done = axes, len(self.moves) == self.most_steps

    def result(self):
        return {"mean_": self.mean, "components_": self.axes.T, "moves_": self.moves}
