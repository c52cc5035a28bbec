"""The input as an AnnData that results can be added to: whole, but for what was dropped."""

import contextlib
import copy
import itertools
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.outputs.redaction import Secrets
from torchreduce.io.parts import optional
from torchreduce.io.sheets.sheet import without_missing
from torchreduce.io.table import Table, stored_parts

SLOTS = ("uns", "obsm", "varm", "obsp", "varp", "layers")


def input_as_anndata(table: Table, notes: list[str]) -> Any:
    """It shares the matrices of `table.source`, which stays as it is."""
    with _quietly():
        data = _from_values(table) if table.source is None else _from_source(table, notes)
    labels = {} if table.labels is None else {table.label_name: pd.Series(table.labels)}
    for name, column in (dict(table.extras.items()) | labels).items():
        _add_column(data, str(name), column, notes)
    return data


def free_suffix(is_taken: Callable[[str], bool], preferred: tuple[str, ...] = ()) -> str:
    """What to add to a name, so that nothing of the input is replaced."""
    numbered = (f"_torchreduce_{count}" for count in itertools.count(2))
    return next(itertools.filterfalse(is_taken, itertools.chain(["", *preferred, "_torchreduce"], numbered)))


def write_h5ad(data: Any, path: Path) -> None:
    settings = optional("anndata", "h5ad").settings
    with settings.override(allow_write_nullable_strings=True), _quietly():
        data.write_h5ad(path)


def check_writable(table: Table, folder: Path) -> None:
    """Write all but the large matrices once, so that no fit is lost to a file that cannot be written."""
    data = input_as_anndata(table, [])
    frames = {name: part for name, part in data.obsm.items() if isinstance(part, pd.DataFrame)}
    try:
        with tempfile.TemporaryDirectory() as scratch, _quietly():
            outline = type(data)(None, data.obs, data.var, uns=data.uns, obsm=frames)
            write_h5ad(outline, Path(scratch) / "outline.h5ad")
    except Exception as error:  # anndata and HDF5 raise many kinds
        reason = " ".join([str(error), *getattr(error, "__notes__", ())])
        raise ValueError(f"The data cannot be written as .h5ad, so set output=csv. {reason}") from error
    matrices = [data.X, *data.layers.values(), None if data.raw is None else data.raw.X]
    needed = sum(part.nbytes for matrix in matrices if matrix is not None for part in stored_parts(matrix))
    place = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if needed > (free := shutil.disk_usage(place).free):
        raise OSError(
            f"embedding.h5ad needs {needed / 1e9:.2f} GB, and the disk of {place} has {free / 1e9:.2f} GB "
            "free. Choose another run_dir, or set output=csv."
        )


def held_by_h5ad(table: Table) -> str:
    """What the file reveals, in words."""
    columns = list(input_as_anndata(table, []).obs)
    whole = "every row's values" if table.source is None else "all of the input that was not dropped"
    return whole + (f", with the columns {listing(columns, 12)}" if columns else "")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")
        yield


def _from_values(table: Table) -> Any:
    values = table.values
    names = table.features
    others = pd.DataFrame()
    if isinstance(values, pd.DataFrame):  # X holds numbers alone
        numbers = values.select_dtypes(["number", "bool", "boolean"], "timedelta")
        others = values.drop(columns=numbers.columns)
        values = numbers.to_numpy(float, na_value=np.nan)
        names = list(numbers.columns)
    var = pd.DataFrame(index=_as_index(range(values.shape[1]) if names is None else names))
    data = optional("anndata", "h5ad").AnnData(values, pd.DataFrame(index=_as_index(table.ids)), var)
    for name, column in others.items():
        _add_column(data, str(name), column, [])
    return data


def _from_source(table: Table, notes: list[str]) -> Any:
    source, dropped = table.source, table.dropped
    if source.is_view or source.var_names.isin(dropped).any():
        source = source[:, ~source.var_names.isin(dropped)].copy()
    obs, var = source.obs.drop(columns=dropped, errors="ignore"), source.var.copy()
    slots = {slot: {name: part for name, part in getattr(source, slot).items() if name} for slot in SLOTS}
    slots["uns"] = copy.deepcopy(slots["uns"])  # writing turns the text of its frames into categories
    if not np.array_equal(source.obs_names, table.ids):
        obs.index = _as_index(table.ids)
    slots["obsm"] = {
        name: part.set_axis(obs.index) if isinstance(part, pd.DataFrame) else part
        for name, part in slots["obsm"].items()
    }
    raw = None
    if source.raw is not None:
        is_kept = ~source.raw.var_names.isin(dropped)
        kept = source.raw if is_kept.all() else source.raw[:, is_kept]
        raw = {"X": kept.X, "var": kept.var.copy(), "varm": dict(kept.varm)}
    if dropped and (count := _redact(table, obs, [var, *([raw["var"]] if raw else ())], slots, raw)):
        notes.append(f"embedding.h5ad also leaves out {count:,} entries that would reveal what was dropped.")
    return type(source)(source.X, obs, var, raw=raw, **slots)


def _redact(
    table: Table, obs: pd.DataFrame, vars_: list[pd.DataFrame], slots: dict[str, dict[str, Any]], raw: Any
) -> int:
    """Remove, in place, what was made from the dropped columns. Gives the number of entries."""
    source, dropped = table.source, table.dropped
    frames = [source.obs, *(part for part in source.obsm.values() if isinstance(part, pd.DataFrame))]
    values = [frame[name].array for frame in frames for name in dropped if name in frame]
    values += [] if np.array_equal(source.obs_names, table.ids) else [source.obs_names]
    secrets = Secrets(dropped, pd.DataFrame(dict(enumerate(values)), range(len(obs))))
    asked = {*table.extras.columns, table.label_name}
    removals: list[tuple[Any, Any]] = [
        (obs, name)
        for name, column in obs.items()
        if name not in asked and (secrets.are_in_text(name) or secrets.are_copied_in(column))
    ]
    by_column = [*vars_, *(part for part in slots["obsm"].values() if isinstance(part, pd.DataFrame))]
    whole = [*slots.values(), *([raw["varm"]] if raw else ())]
    for container in (*by_column, *whole):
        for name, part in container.items():
            is_matrix = any(container is slots[slot] for slot in ("layers", "obsp", "varp"))
            is_searched = not is_matrix and not any(part is frame for frame in by_column)
            if secrets.are_in_entry(name, part if is_searched else ()):
                removals.append((container, name))
    for container, name in removals:
        del container[name]
    return len(removals)


def _add_column(data: Any, name: str, column: pd.Series, notes: list[str]) -> None:
    """Unless it is one of the input's own."""
    name = name.replace("/", "_")  # HDF5 would take it for a folder
    if name in data.obs and np.array_equal(without_missing(data.obs[name]), without_missing(column)):
        return
    taken = {*data.obs, data.obs.index.name, "_index", "", "."}
    free = name + free_suffix(lambda suffix: name + suffix in taken)
    if free != name:
        notes.append(f"In embedding.h5ad, the name {name!r} was taken, so the new column is obs[{free!r}].")
    if column.dtype.kind not in "biuf":
        is_ordered = isinstance(column.dtype, pd.CategoricalDtype)
        levels = pd.unique(without_missing(column.cat.categories)) if is_ordered else None
        text = pd.Series(without_missing(column), dtype=object)
        levels = text.dropna().drop_duplicates().sort_values() if levels is None else levels[pd.notna(levels)]
        column = text.astype(pd.CategoricalDtype(pd.Index(levels, dtype=object)))
    data.obs[free] = (
        column.array if isinstance(column.dtype, pd.api.extensions.ExtensionDtype) else column.to_numpy()
    )


def _as_index(names: Any) -> pd.Index:
    return pd.Index(list(map(str, names)), dtype=object)
