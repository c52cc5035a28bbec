"""What one iteration of each method may cost a GPU."""

import numpy as np
import pytest
import torch

import torchreduce as tr
from benchmarks import synthetic
from torchreduce.methods.stress.solver import StressSolver

DEVICE = "cuda:1"
ONE_START = {"n_init": 1, "tol": 0}
points = synthetic.clustered
# The model, its data, and the most launches and waits in an iteration.
BUDGETS = {
    "t-SNE on the grid": (tr.TSNE(perplexity=3), lambda: points(24_000, 2), 20, 0.2),
    "UMAP": (tr.UMAP(), lambda: points(1000, 20), 6, 0.1),
    "PaCMAP": (tr.PaCMAP(), lambda: points(1000, 20), 6, 0.1),
    "NMF": (tr.NMF(12, **ONE_START), lambda: abs(points(7000, 2000)), 40, 1),
    "NMF, ten starts": (tr.NMF(6, n_init=10, tol=0), lambda: abs(points(2900, 190)), 40, 1),
    "metric MDS": (tr.MetricMDS(**ONE_START), lambda: points(3000, 20), 25, 1),
    "Sammon": (tr.Sammon(**ONE_START), lambda: points(3000, 20), 25, 1),
    "nonmetric MDS": (tr.NonmetricMDS(**ONE_START), lambda: points(2500, 20), 60, 3),
    "nonmetric MDS, ties": (tr.NonmetricMDS(**ONE_START), lambda: np.round(3 * points(2500, 20)), 60, 3),
    "nonmetric MDS, small": (tr.NonmetricMDS(**ONE_START), lambda: points(500, 20), 60, 3),
    "ICA": (tr.ICA(20, **ONE_START), lambda: points(9000, 20), 45, 2),
}


@pytest.mark.parametrize("job", BUDGETS)
def test_an_iteration_keeps_to_its_budget(job, meter, monkeypatch):
    """A move that MDS tries and takes back counts as an iteration, as it does in ICA."""
    model, make, launches, waits = BUDGETS[job]
    solver, tries = model.solver_for(model.set_params(device=DEVICE).check_input(x := make())), []
    evaluate = StressSolver._evaluate
    monkeypatch.setattr(StressSolver, "_evaluate", lambda *args: tries.append(1) or evaluate(*args))
    with torch.no_grad():
        while solver.iteration < 1:
            solver.step()
        tally, first = meter.reset(), solver.iteration
        tries.clear()
        solver.step()
    iterations = len(tries) or solver.iteration - first
    assert 0 < tally.launches.total() <= launches * iterations, tally.launches
    assert tally.waits.total() <= waits * iterations, tally.waits
    assert tally.devices == {DEVICE}
    # Consumer cards multiply float64 up to 64 times slower: there may be a little for each row, and no more.
    assert tally.float64_work <= 300 * sum(x.shape) * iterations


def test_the_tsne_loss_never_waits(meter):
    x = torch.from_numpy(points(500, 20)).to(DEVICE)
    z, loss = x[:, :2].clone().requires_grad_(), tr.losses.TSNELoss()
    wanted = loss(z.cpu(), x.cpu()).item()
    assert loss(z, x).item() == pytest.approx(wanted, rel=1e-5)
    tally = meter.reset()
    loss(z, x)
    assert tally.launches.total() <= 40
    assert not tally.waits
    assert tally.float64_work == 0


def test_the_meter_sees_what_a_gpu_would(meter):
    x = torch.arange(6.0).to(DEVICE)
    tally = meter.reset()
    assert (x + 1).view(2, 3).sum().item() == 21
    assert (tally.launches.total(), tally.waits.total(), tally.peak - meter.held) == (2, 1, 24 + 4)
    for mistake in (lambda: x + torch.ones(6), lambda: x + x.to("cuda:0"), lambda: torch.ones(6)[x.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mistake()
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(x)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(meter.size + 1, dtype=torch.uint8, device=DEVICE)
