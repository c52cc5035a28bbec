"""Save a small model of every method, and an unfinished run of each iterative one, in the present format.

Run it once for each new format version. Released fixtures are never made again.
"""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hydra import compose, initialize_config_dir
from sklearn.datasets import load_iris

import torchreduce as tr
from torchreduce.core.saving import FORMAT_VERSION
from torchreduce.methods import METHODS
from torchreduce.training.cli import CONFIGS, train
from torchreduce.training.settings.job import plan_job

SMALL = {"perplexity": 5, "hidden": (8,), "max_epochs": 30, "n_init": 3}
NETWORK = ("method.hidden=[8]", "method.max_epochs=30")
# The step to stop at, and the settings. t-SNE amplifies rounding, so it stops near its end.
RUNS: dict[str, tuple[Any, ...]] = {
    "metric_mds": (2, "method.n_init=3"),
    "sammon": (2, "method.n_init=3"),
    "nonmetric_mds": (2, "method.n_init=3"),
    "ica": (4, "method.n_init=3"),
    "nmf": (1, "method.n_init=3", "method.n_components=3"),
    "tsne": (74, "method.perplexity=5", "preprocess.standardize=true", "preprocess.pca=3"),
    "autoencoder": (2, *NETWORK),
    "parametric": (15, "method.perplexity=5", *NETWORK),
}


def run(*overrides: str) -> None:
    words = ["data=file", "data.path=rows.csv", "data.labels=species", "trainer=cpu", *overrides]
    with initialize_config_dir(str(CONFIGS)):
        job = plan_job(compose("train", words), words)
    job.config["data"]["path"] = "rows.csv"  # not this machine's path
    train(job)


def stopped_run(folder: str, step: int, *settings: str) -> np.ndarray:
    """Leave a run stopped at `step` in `folder`, and give the map of the same run unbroken."""
    run(*settings, "run_dir=whole")
    positions = pd.read_csv("whole/embedding.csv").filter(regex=r"^z\d").to_numpy()
    with contextlib.suppress(ValueError):  # the limit leaves a checkpoint, and no result
        run(*settings, f"+trainer.max_steps={step}", f"run_dir={folder}")
    shutil.rmtree(f"{folder}/logs")
    shutil.rmtree("whole")
    return positions


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "tests" / "fixtures" / f"format_{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    os.chdir(folder)
    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target])[::5].to_csv("rows.csv")
    rows = pd.read_csv("rows.csv", index_col=0)
    numbers, positions = rows.drop(columns="species"), {}
    for name, method in METHODS.items():
        model = method()
        model.set_params(**{key: value for key, value in SMALL.items() if key in model.get_params()})
        model.fit(numbers[:24]).save(f"{name}.pt")
    tr.Sammon(metric="gower").fit(rows[:24]).save("gower.pt")
    run("method=pca", "preprocess.standardize=true", "preprocess.pca=3", "run_dir=whole")
    shutil.move("whole/model.pt", "chain.pt")
    for path in Path().glob("*.pt"):
        positions[path.stem] = tr.load(path).transform(rows if path.stem == "gower" else numbers)
    shutil.rmtree("whole")
    for name, (step, *settings) in RUNS.items():
        positions[f"{name}_run"] = stopped_run(f"{name}_run", step, f"method={name}", *settings)
    np.savez("positions.npz", **positions)
