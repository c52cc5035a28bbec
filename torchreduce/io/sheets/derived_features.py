"""Features that are not measurements: a counter's own statistics, and sums of other features."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from torchreduce.inputs.tables import listing
from torchreduce.io.options import Reading, among, names_at
from torchreduce.io.parts import choose_part
from torchreduce.io.sheets.variables import Variables

_OF_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
# For each program, the rows in which it counts the reads that it gave to no feature.
UNASSIGNED = (
    [f"__{name}" for name in _OF_HTSEQ],
    list(_OF_HTSEQ),  # HTSeq before 0.5.4
    ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"],  # STAR
)
RANKS = {
    "d": "domain",
    "k": "kingdom",
    "p": "phylum",
    "c": "class",
    "o": "order",
    "f": "family",
    "g": "genus",
    "s": "species",
    "t": "strain",
}
_CLADE = r"[dk]__[^|;]*(?:[|;][pcofgstk]__[^|;]*)*"
_SHARE_OF_A_SPECIES = r".+\|(?:g__[^|]*\.s__[^|]*|unclassified)"  # as HUMAnN writes it, under its total
ROUNDING = 0.01


def unassigned_rows(names: Sequence[str]) -> list[str]:
    """One name that could be an ordinary word, such as "ambiguous", is not enough."""
    present = set(names)
    found = [[name for name in group if name in present] for group in UNASSIGNED]
    return [name for group in found for name in group if len(group) > 1 or name.startswith("__")]


def has_nested_clades(names: Sequence[str]) -> bool:
    present = set(names)
    return any("|" in name and _parent(name) in present and re.fullmatch(_CLADE, name) for name in names)


def are_measured(variables: Variables, is_feature: np.ndarray, reading: Reading) -> np.ndarray:
    names = variables.names
    is_kept = ~among(names, unassigned := unassigned_rows(names_at(names, is_feature)))
    if unassigned:
        reading.notes.append(f"Left out {listing(unassigned)}, which count reads and are not features.")
    if not any("__" in name for name in names):
        return is_kept
    text = pd.Series(names, dtype=object)
    present = set(names_at(names, is_feature))
    has_parent = np.array([_parent(name) in present for name in names])
    if (is_share := is_feature & has_parent & text.str.fullmatch(_SHARE_OF_A_SPECIES).to_numpy(bool)).any():
        reading.notes.append(f"Left out {is_share.sum():,} rows that divide the others among species.")
        return is_kept & ~is_share & ~among(names, ["UNMAPPED", "UNINTEGRATED", "UNGROUPED"])
    is_clade = is_feature & text.str.fullmatch(_CLADE).to_numpy(bool)
    if not _parents_hold_children(variables, is_clade):
        return is_kept
    ranks = text.str.extract(r"(?:^|[|;])(\w)__[^|;]*$")[0].map(RANKS).where(is_clade)
    rank = _choose_rank([rank for rank in RANKS.values() if (ranks == rank).any()], variables, reading)
    reading.notes.append(
        f"The table holds the clades of several ranks. Only the rank {rank!r} is used, and data.key can name "
        "another."
    )
    return is_kept & (ranks == rank).to_numpy(bool)


def _parent(name: str) -> str:
    return name[: max(0, name.rfind("|"), name.rfind(";"))] or "\0"


def _parents_hold_children(variables: Variables, is_clade: np.ndarray) -> bool:
    """In QIIME's tables, a short lineage counts only the reads that were classified no further."""
    clades = pd.DataFrame(variables.values[is_clade], names_at(variables.names, is_clade))
    clades = clades[~clades.index.duplicated()]
    children = clades.groupby(_parent).sum()
    children = children[children.index.isin(clades.index)]
    room = clades.loc[children.index] * (1 + ROUNDING) + ROUNDING
    return len(children) > 0 and not (children > room).to_numpy().any()


def _choose_rank(ranks: list[str], variables: Variables, reading: Reading) -> str:
    key = RANKS.get(reading.options.key, reading.options.key)
    if key is None or (key not in ranks and not variables.sheet.is_text_file):  # it may name a worksheet
        return "species" if "species" in ranks else ranks[-1]
    return choose_part({rank: rank for rank in ranks}, key, (), "The file")
