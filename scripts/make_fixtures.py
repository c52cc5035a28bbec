"""Save a small model of every method, and two unfinished runs, in the present format.

Run it once for each new format version. Released fixtures are never made again.
"""

import contextlib
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from hydra import compose, initialize_config_dir
from sklearn.datasets import load_iris

import torchreduce as tr
from torchreduce.methods.registry import METHODS
from torchreduce.saving import FORMAT_VERSION
from torchreduce.training.cli import CONFIGS, train
from torchreduce.training.job import plan_job

SMALL = {"perplexity": 5, "hidden": (8,), "max_epochs": 30, "n_init": 3}


def run(*overrides: str) -> None:
    words = ["data=file", "data.path=rows.csv", "data.labels=species", "trainer=cpu", *overrides]
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        job = plan_job(compose("train", words), words)
    job.config["data"]["path"] = "rows.csv"  # not this machine's path
    train(job)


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
    for name, *settings in (
        ("metric_mds", "method.n_init=3"),
        ("autoencoder", "method.hidden=[8]", "method.max_epochs=30"),
    ):
        shutil.rmtree("whole")
        run(f"method={name}", *settings, "run_dir=whole")
        positions[f"{name}_run"] = pd.read_csv("whole/embedding.csv")[["z1", "z2"]].to_numpy()
        with contextlib.suppress(ValueError):  # the limit leaves a checkpoint, and no result
            run(f"method={name}", *settings, "+trainer.max_steps=2", f"run_dir={name}_run")
        shutil.rmtree(f"{name}_run/logs")
    shutil.rmtree("whole")
    np.savez("positions.npz", **positions)
