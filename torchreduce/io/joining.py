"""The tables of several samples as one. Their features are matched by name."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from torchreduce.inputs.tables import listing
from torchreduce.io.options import BY_FILE, FILLS, Reading
from torchreduce.io.parts import numbered, optional
from torchreduce.io.stored.rows import StoredRows
from torchreduce.io.stored.selections import columns_at
from torchreduce.io.table import Table
from torchreduce.runtime.warning import warn

FEW_SHARED = 0.5  # of the features of the narrowest file


def joined(tables: Mapping[str, Table], reading: Reading) -> Table:
    """A column of the metadata gives each row's file, by its key in `tables`."""
    parts, sizes = list(tables.values()), [len(table) for table in tables.values()]
    if len(parts) > 1 and (reading.options.is_pair_matrix or any(table.is_pair_matrix for table in parts)):
        raise ValueError(
            "Matrices of dissimilarities cannot be joined, since they lack the pairs across files."
        )
    listed = [f"{name} ({size:,})" for name, size in zip(tables, sizes, strict=True)]
    reading.notes.append(f"Each file is a batch: {listing(listed, 12)}.")
    features = _features_of(tables, reading)
    fill = FILLS.get(reading.options.absent_features, 0)
    values = _stacked(
        [table.values if features is None else values_of(table, features, fill) for table in parts]
    )
    ids = _distinct_ids(tables, reading)
    if isinstance(values, pd.DataFrame):
        values.index = pd.Index(ids)
    extras = _stacked_frames(
        [table.extras.reset_index(drop=True).reindex(range(len(table))) for table in parts]
    )
    column = BY_FILE if "batch" in reading.seen else "batch"
    extras[column] = pd.Categorical.from_codes(np.repeat(range(len(parts)), sizes), list(tables))
    reading.seen += [column, BY_FILE]
    labels = [np.full(len(table), None) if table.labels is None else table.labels for table in parts]
    return Table(
        values,
        ids,
        np.concatenate(labels) if any(table.labels is not None for table in parts) else None,
        features,
        parts[0].image_shape if len({table.image_shape for table in parts}) == 1 else None,
        extras,
        [note for table in parts for note in table.notes],
        is_pair_matrix=parts[0].is_pair_matrix,
        source=_source_of(parts, values, ids, features),
        batch_column=column,
    )


def values_of(table: Table, features: list[str], fill: float) -> Any:
    """Its columns of those names, in that order. One that it lacks holds `fill`."""
    places = numbered(table.features).get_indexer(numbered(features))
    if not isinstance(table.values, pd.DataFrame):
        return columns_at(table.values, places, fill)
    by_place = table.values.set_axis(range(table.values.shape[1]), axis=1)
    return by_place.reindex(columns=places, fill_value=fill).set_axis(features, axis=1)


def _features_of(tables: Mapping[str, Table], reading: Reading) -> list[str] | None:
    """In the order of the first file that has each. None if the columns go by position."""
    if unnamed := [name for name, table in tables.items() if table.features is None]:
        if len(unnamed) < len(tables) or len({table.values.shape[1] for table in tables.values()}) > 1:
            raise ValueError(f"The columns of {listing(unnamed)} have no names, so they cannot be matched.")
        return None
    own = {name: numbered(table.features) for name, table in tables.items()}
    every = functools.reduce(lambda a, b: a.append(b[~b.isin(a)]), own.values())
    has = pd.DataFrame({name: every.isin(features) for name, features in own.items()})
    names, is_shared = every.get_level_values(0), has.all(axis=1).to_numpy()
    if not is_shared.any():
        firsts = "; ".join(f"{name} has {listing(table.features or (), 2)}" for name, table in tables.items())
        raise ValueError(
            f"No feature is in all the files. {firsts}. If the samples are in columns, set "
            "data.transpose=true."
        )
    if is_shared.all():
        return list(names)
    lacking = ", ".join(f"{name} lacks {count:,}" for name, count in (~has).sum().items() if count)
    outcome = {
        "drop": "They are left out. data.absent_features=zero or missing would keep them.",
        "zero": "Their cells there are 0, as asked, which may set those files apart.",
        "missing": "Their cells there are missing.",
    }[reading.options.absent_features]
    odd = names[~is_shared]
    reading.notes.append(
        f"{len(odd):,} features are not in every file ({lacking}): {listing(odd)}. {outcome}"
    )
    if is_shared.sum() < FEW_SHARED * has.sum().min():
        warn(
            f"The files share only {is_shared.sum():,} features. Check that they name them alike.",
            UserWarning,
        )
    return list(names[is_shared] if reading.options.absent_features == "drop" else names)


def _stacked(parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, StoredRows) for part in parts):
        return StoredRows([file for part in parts for file in _as_files(part)])
    if any(scipy.sparse.issparse(part) for part in parts):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], "csr")
    if not any(isinstance(part, pd.DataFrame) for part in parts):
        return np.concatenate(parts)
    columns = next(part.columns for part in parts if isinstance(part, pd.DataFrame))
    return _stacked_frames([pd.DataFrame(part).set_axis(columns, axis=1) for part in parts])


def _as_files(rows: StoredRows) -> Sequence[Any]:
    return (rows if rows.columns is None else columns_at(rows, np.arange(rows.shape[1]), 0)).files


def _stacked_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """pandas makes plain objects of categories that differ between the frames."""
    whole = pd.concat(frames, ignore_index=True)
    categories = {name for frame in frames for name, kind in frame.dtypes.items() if kind == "category"}
    return whole.astype({name: "category" for name in categories if whole[name].dtype != "category"})


def _distinct_ids(tables: Mapping[str, Table], reading: Reading) -> np.ndarray:
    """If two files share an id, as barcodes do, every id gets its file's name."""
    own = [pd.Index(table.ids).astype(str) for table in tables.values()]
    distinct = [ids.unique() for ids in own]
    if not distinct[0].append(distinct[1:]).is_unique:
        own = [ids + f"-{name}" for ids, name in zip(own, tables, strict=True)]
        reading.notes.append("The files share ids, so each id now ends in a hyphen and its file's name.")
    return own[0].append(own[1:]).to_numpy(object)


def _source_of(parts: Sequence[Table], values: Any, ids: np.ndarray, features: list[str] | None) -> Any:
    """Of .h5ad files, the rows' annotations go on to the result. Their other matrices do not."""
    if len(parts) == 1 or not any(table.source is not None for table in parts):
        return parts[0].source
    obs = [pd.DataFrame(index=range(len(t))) if t.source is None else t.source.obs for t in parts]
    index, names = (
        pd.Index(list(map(str, own)), dtype=object) for own in (ids, features or range(values.shape[1]))
    )
    matrix = values.to_numpy() if isinstance(values, pd.DataFrame) else values
    return optional("anndata", "h5ad").AnnData(
        matrix, _stacked_frames(obs).set_axis(index), pd.DataFrame(index=names)
    )
