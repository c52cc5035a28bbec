"""mothur's shared files, which may hold a table for each of several cutoffs."""

import numpy as np

from torchreduce.io.options import Reading
from torchreduce.io.parts import choose_part
from torchreduce.io.sheets.delimited import read_tabbed
from torchreduce.io.sheets.sheet import Sheet

SIGNATURE = rb"label\tGroup\tnum(Otus|ASVs)\t"


def read_shared(reading: Reading) -> Sheet:
    sheet = read_tabbed(reading.text, reading.notes)
    cutoffs = np.array(sheet.text(0))
    tables = {str(cutoff): np.flatnonzero(cutoffs == cutoff) for cutoff in cutoffs}
    rows = choose_part(tables, reading.options.key, (), "The file")
    sheet = sheet.take_rows(rows) if len(rows) < len(sheet) else sheet
    described = [sheet.names[0], sheet.names[2]]
    return sheet.with_roles(ids=["Group"], described_by=described, samples_in_columns=False)
