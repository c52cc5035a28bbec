import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import torchreduce as tr
from tests.fixtures.make import FOLDER
from tests.fixtures.make_runs import RUNS
from tests.support import assert_near, blobs
from tests.training.support import ITERATIVE, embedding, run
from torchreduce.methods import METHODS
from torchreduce.training.lightning.checkpoints import read_state

FIXTURES = Path(__file__).with_name("fixtures") / "format_1"
LATER = ("umap", "pacmap", "spectral", "diffusion_map", "isomap", "phate")  # than that format


@pytest.mark.parametrize("name", [*(name for name in METHODS if name not in LATER), "chain", "gower"])
def test_a_released_model_opens_and_maps_as_it_did(name, device):
    rows = pd.read_csv(FIXTURES / "rows.csv", index_col=0)
    model = tr.load(FIXTURES / f"{name}.pt", device=device)
    with np.load(FIXTURES / "positions.npz") as positions:
        assert_near(model.transform(rows[list(model.feature_names_in_)]), positions[name], 1e-3)


@pytest.mark.parametrize("name", [*METHODS, "chain"])
def test_every_method_has_a_fixture_in_the_present_format(name):
    model, saved = tr.load(FOLDER / f"{name}.pt"), np.load(FOLDER / f"{name}.npy")
    rows = pd.DataFrame(saved[:, :4], columns=model.feature_names_in_)
    assert_near(model.transform(rows), saved[:, 4:], 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name in ITERATIVE if name not in LATER])
def test_a_released_checkpoint_resumes(name, tmp_path):
    shutil.copytree(FIXTURES / f"{name}_run", tmp_path, dirs_exist_ok=True)
    assert not read_state(tmp_path / "last.ckpt")["solver"]["done"]
    run(f"resume={tmp_path}", f"data.path={FIXTURES / 'rows.csv'}", "+trainer.max_steps=-1")
    with np.load(FIXTURES / "positions.npz") as positions:
        # NMF's factors can slide along a valley of equal loss, so a change in its steps moves them.
        assert_near(embedding(tmp_path), positions[f"{name}_run"], 3e-3 if name == "nmf" else 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_released_checkpoint_whose_pairs_were_cut_to_fit_the_memory_resumes(tmp_path):
    shutil.copytree(FIXTURES / "cramped_mds_run", tmp_path, dirs_exist_ok=True)
    assert run(f"resume={tmp_path}", "+trainer.max_steps=-1")["stress_is_estimate"]
    with np.load(FIXTURES / "positions.npz") as positions:
        assert_near(embedding(tmp_path), positions["cramped_mds_run"], 1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_of_format_2_resumes(name, tmp_path):
    folder = FIXTURES.with_name("format_2")
    shutil.copytree(folder / f"{name}_run", tmp_path, dirs_exist_ok=True)
    assert read_state(tmp_path / "last.ckpt")["solver"]["done"] == (name == "pca")
    run(f"resume={tmp_path}", f"data.path={folder / 'rows.csv'}", "+trainer.max_steps=-1")
    # UMAP's last epochs are taken with today's rate and repulsion.
    assert_near(embedding(tmp_path), np.load(folder / f"{name}_run.npy"), 0.06 if name == "umap" else 3e-3)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_files_get_a_clear_error_and_run_nothing(tmp_path):
    path = tmp_path / "model.pt"
    pca = tr.PCA().fit(blobs())
    pca.save(path)
    whole, saved = path.read_bytes(), torch.load(path)
    at = whole.index(saved["state_dict"]["mean_"].numpy().tobytes())
    for content in (b"", b"id,z1\n", whole[: len(whole) // 2], whole[:at] + b"flipped!" + whole[at + 8 :]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged"):
            tr.load(path)
    lacking = {key: value for key, value in saved["state_dict"].items() if key != "mean_"}
    for content, cause in (
        (torch.ones(3), "not a torchreduce model"),
        (saved | {"format_version": 99}, "version 99.*Upgrade"),
        (saved | {"method": "os.system"}, "unknown method"),
        (saved | {"params": {"colour": 1}}, "colour"),
        (saved | {"state_dict": lacking}, "mean_"),
        (saved | {"params": Trap(tmp_path / "sprung")}, "more than tensors"),
    ):
        torch.save(content, path)
        with pytest.raises(ValueError, match=cause):
            tr.load(path)
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(FileNotFoundError, match="no folder"):
        pca.save(tmp_path / "absent" / "model.pt")


def test_arrays_among_the_parameters_are_saved(tmp_path):
    start = blobs()[:, :2]
    tr.TSNE(perplexity=np.float32(5), init=start, device=torch.device("cpu")).fit(blobs()).save(
        tmp_path / "model.pt"
    )
    np.testing.assert_array_equal(tr.load(tmp_path / "model.pt").init, start)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"step": 1}, "see 'step'"), ({"y": "far"}, "see 'y'"), ({"version": 99}, "version 99.*Upgrade")],
)
def test_a_solvers_state_is_checked(change, cause):
    model = tr.TSNE(perplexity=3)
    solver = model.solver_for(model.check_input(blobs()))
    solver.step()
    with pytest.raises(ValueError, match=cause):
        solver.load_state_dict(solver.state_dict() | change)


def test_a_umap_checkpoint_of_format_2_runs_to_the_end_of_its_own_epochs(tmp_path):
    folder = FIXTURES.with_name("format_2")
    shutil.copytree(folder / "umap_run", tmp_path, dirs_exist_ok=True)
    assert 130 < read_state(tmp_path / "last.ckpt")["solver"]["iteration"] < 200
    assert (
        run(f"resume={tmp_path}", f"data.path={folder / 'rows.csv'}", "+trainer.max_steps=-1")["iterations"]
        == 200
    )
