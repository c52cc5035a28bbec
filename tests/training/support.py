"""Running the command line, in this process or in one of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from hydra import compose, initialize_config_dir

from tests.support import QUICK, blobs
from torchreduce.training.cli import CONFIGS, train
from torchreduce.training.settings.job import plan_job
from torchreduce.training.settings.overrides import for_hydra

ROOT = Path(__file__).parents[2]
QUIET = "trainer.enable_progress_bar=false"
ITERATIVE = [
    "tsne",
    "umap",
    "pacmap",
    "metric_mds",
    "sammon",
    "nonmetric_mds",
    "ica",
    "nmf",
    "autoencoder",
    "parametric",
]


def run(*overrides):
    """Gives the scores."""
    overrides = for_hydra([QUIET, *map(str, overrides)])
    with initialize_config_dir(str(CONFIGS)):
        job = plan_job(compose("train", overrides), overrides)
    return train(job)


def command(*words):
    return [sys.executable, str(ROOT / "train.py"), *map(str, words)]


def shell(words, cwd, timeout=600, **variables):
    return subprocess.run(
        words, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=timeout
    )


def quick_method(name):
    return [
        f"method={name}",
        *(f"method.{key}={json.dumps(value)}" for key, value in QUICK.get(name, {}).items()),
    ]


def table_file(folder, n=61, p=5):
    """Overrides for a small labelled CSV file."""
    x = blobs(n, p) + np.random.default_rng(1).random((n, p)) / 16
    frame = pd.DataFrame(x, [f"s{row}" for row in range(n)], [f"x{column}" for column in range(p)])
    frame.assign(kind=[f"k{row % 3}" for row in range(n)]).to_csv(folder / "table.csv")
    return ["data=file", f"data.path={folder / 'table.csv'}", "data.labels=kind"]


def embedding(folder):
    return pd.read_csv(folder / "embedding.csv").filter(regex=r"^z\d").to_numpy()
