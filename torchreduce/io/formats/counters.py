"""The tables of programs that count reads: featureCounts, HTSeq, STAR and MetaPhlAn."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchreduce.io.options import Reading, names_at
from torchreduce.io.sheets.cells import Kind
from torchreduce.io.sheets.delimited import read_tabbed
from torchreduce.io.sheets.derived_features import has_nested_clades, unassigned_rows
from torchreduce.io.sheets.row_names import find_descriptions, is_called_id
from torchreduce.io.sheets.sheet import Sheet

FEATURE_COUNTS = rb"(#.*\n)?Geneid\tChr\tStart\tEnd\tStrand\tLength\t"
_TELLING_NAME = r"^(?:__\w+|N_noFeature|N_unmapped|no_feature|not_aligned)$|^[dk]__.*\|"


def read_feature_counts(reading: Reading) -> Sheet:
    """Any extra attributes of the genes stand between `Length` and the samples."""
    command, _, table = reading.text.partition(b"Geneid\t")
    sheet = read_tabbed(b"Geneid\t" + table, reading.notes)
    asked = re.search(r'--extraAttributes"? +"?([^"\s]+)', command.decode())
    is_alignment = [name.lower().endswith((".bam", ".sam")) for name in sheet.names]
    described = [
        *sheet.names[1 : 6 if asked or not any(is_alignment) else is_alignment.index(True)],
        *(asked[1].split(",") if asked else ()),
        *names_at(sheet.names, sheet.kinds.max(1) < Kind.NUMBER),
    ]
    return sheet.with_roles(ids=["Geneid"], described_by=described, samples_in_columns=True)


def as_table_of_features(sheet: Sheet, reading: Reading) -> Sheet | None:
    """None unless the names of the rows show that they are the features."""
    for place in np.flatnonzero(sheet.kinds[:, -1] == Kind.WORD).tolist():
        column = sheet.columns[place]
        if column.type != pa.string() or not pc.any(pc.match_substring_regex(column, _TELLING_NAME)).as_py():
            continue
        if len(column.unique()) == len(sheet) and (
            unassigned_rows(names := sheet.text(place)) or has_nested_clades(names)
        ):
            is_described = find_descriptions(sheet)
            is_described |= [is_called_id(name) or not name for name in sheet.names]
            described = names_at(sheet.names, is_described)
            return sheet.with_roles(ids=[sheet.names[place]], described_by=described, samples_in_columns=True)
    return None
