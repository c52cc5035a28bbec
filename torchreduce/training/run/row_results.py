"""The positions and clusters of all the rows of a table that stays on disk. Each process writes its own."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchreduce.analysis.clustering import Landmarks
from torchreduce.core.chain import Stages
from torchreduce.core.reducer import Reducer
from torchreduce.io.outputs.in_parts import PartWriter, join_parts
from torchreduce.io.outputs.results import columns_of_map, columns_of_predictions
from torchreduce.io.table import Table
from torchreduce.runtime.progress import note_progress
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.run import Run

# Each range of this process's rows, with its positions and any predictions.
Placed = Iterable[tuple[slice, tuple[np.ndarray, pd.DataFrame | None]]]


def written_in_parts(
    run: Run,
    model: Any,
    sample_positions: Callable[[], np.ndarray],
    placed: Placed,
    is_training_data: bool = True,
) -> Findings | None:
    """The first process gets the findings on the survey's sample, whose clusters serve every row."""
    table = run.table
    run.turn_to_sample()
    findings = Findings(run, model, sample_positions(), is_training_data) if run.writes else None
    landmarks = findings.clustering.landmarks if findings and findings.clustering else None
    _write_own_rows(run, table, Stages.of(model).method, placed, landmarks)
    return findings


def _write_own_rows(
    run: Run, table: Table, method: Reducer, placed: Placed, landmarks: Landmarks | None
) -> None:
    shard, form = run.shard, run.config["output"]
    landmarks, own = shard.from_first(landmarks), shard.share(len(table))
    folder = _folder(run)
    with (
        run.showing_progress("Writing the rows"),
        PartWriter(folder / "embedding", form, shard.rank) as maps,
        PartWriter(folder / "clusters", form, shard.rank) as clusters,
        PartWriter(folder / "predictions", form, shard.rank) as predictions,
    ):
        for rows, (z, found) in placed:
            note_progress(f"{(rows.start - own.start) / (own.stop - own.start):.0%}")
            maps.write(
                columns_of_map(table.ids[rows], None if table.labels is None else table.labels[rows], z)
            )
            assigned = None
            if landmarks:
                is_apart = method.is_set_apart(torch.from_numpy(z)).numpy()
                assigned = np.where(is_apart, -1, landmarks.assign(z))
                clusters.write({"id": table.ids[rows], "cluster": assigned})
            if found is not None:
                predictions.write(columns_of_predictions(table.ids[rows], assigned, found))
    run.escaped_texts += [text for texts in shard.to_first(maps.escaped) for text in texts]
    shard.wait_for_all()


def join_rows(run: Run, folder: Path) -> None:
    for name in ("embedding", "clusters", "predictions"):
        join_parts(_folder(run) / name, run.config["output"], run.shard.world, folder)


def _folder(run: Run) -> Path:
    assert run.shard.scratch
    return run.shard.scratch.folder
