"""Giving new rows the labels of the reference rows that they are like."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.analysis.spaces import on_its_device
from torchreduce.core.reference import Matches, Reference
from torchreduce.dissimilarities.coding import METRIC_RULES, Coding
from torchreduce.dissimilarities.spaces import space_of
from torchreduce.inputs.ids import aligned, as_classes, index_of
from torchreduce.inputs.objects import coerce_input, column_names
from torchreduce.inputs.tables import check_columns
from torchreduce.ops.algebra.matrices import is_sparse


@on_its_device
def transfer_labels(
    reference: Any,
    labels: Any,
    query: Any,
    *,
    metric: str = "euclidean",
    types: Mapping[Any, Any] | None = None,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """A frame of `label`, `confidence` and `novelty`, with a row for each row of `query`.

    The label is the vote of the ten nearest rows of `reference` that have one, and the confidence is its
    share of that vote. A row of a kind that the reference lacks gets a label too, often a confident one, so
    look at its novelty: only 5% of ordinary rows exceed 0.95. Pass data or principal components, not a map.
    """
    METRIC_RULES["metric"].check("metric", metric)
    reference, labels = aligned(reference=coerce_input(reference), labels=labels)
    coding = Coding.learn(reference, metric, types)
    known = Reference(space_of(reference, coding, torch.device(device), sparse=True))
    rows = known.space.rows
    names, codes = as_classes(labels, known.space.n)
    if not names:
        raise ValueError("Every label of the reference is missing.")
    query = coerce_input(query)
    if metric != "precomputed":
        check_columns(
            query, np.shape(query)[-1], column_names(reference), np.shape(reference)[-1], "the reference"
        )
    queries = (
        (coding.keep_sparse(query) if is_sparse(rows) else coding.encode(query)).detach().to(rows.device)
    )
    check_columns(None, queries.shape[1], None, rows.shape[1], "the reference")
    classes = torch.from_numpy(codes).to(rows.device)
    frame = predictions(known, known.matches(queries, known.voters_needed(classes)), classes, names)
    return frame if (index := index_of(query)) is None else frame.set_axis(index)


def predictions(
    reference: Reference, matches: Matches, classes: Tensor | None, names: Sequence[Any]
) -> pd.DataFrame:
    """Without `classes`, the novelty alone."""
    novelty = {"novelty": reference.novelty(matches.signs).cpu().numpy()}
    if classes is None:
        return pd.DataFrame(novelty)
    codes, confidence = (part.cpu().numpy() for part in reference.votes(matches, classes))
    labels = pd.Series([*names, None], dtype=object).to_numpy()[codes]
    return pd.DataFrame({"label": pd.Series(labels).infer_objects(), "confidence": confidence} | novelty)
