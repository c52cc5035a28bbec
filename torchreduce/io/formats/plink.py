"""The genotypes that PLINK writes with `--recode A` or `--export A`."""

import numpy as np

from torchreduce.io.options import Reading
from torchreduce.io.sheets.delimited import read_tabbed
from torchreduce.io.sheets.sheet import Sheet

SIGNATURE = rb"#?FID\sIID\sPAT\sMAT\sSEX\sPHENOTYPE\s"
_PEDIGREE = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
MISSING_PHENOTYPE = -9


def read_raw(reading: Reading) -> Sheet:
    data = reading.text.removeprefix(b"#")
    sheet = read_tabbed(data, reading.notes, "\t" if b"\t" in data[:5] else " ")
    is_missing = np.zeros((len(_PEDIGREE), len(sheet)), bool)
    is_missing[2:5] = sheet.values[2:5] == 0  # an unknown parent or sex
    phenotypes = sheet.values[5]
    # 1 is a control and 2 a case. Only in a measurement is 0 a value.
    is_status = np.isin(phenotypes[~np.isnan(phenotypes)], [MISSING_PHENOTYPE, 0, 1, 2]).all()
    is_missing[5] = np.isin(phenotypes, [MISSING_PHENOTYPE, 0] if is_status else [MISSING_PHENOTYPE])
    ids = ["IID"]
    if len(sheet.columns[1].unique()) < len(sheet):
        ids = ["FID", "IID"]
        reading.notes.append("IID is not unique, so each id is FID and IID, joined by an underscore.")
    described = [name for name in _PEDIGREE if [name] != ids]
    return sheet.with_missing(is_missing).with_roles(
        ids=ids, described_by=described, samples_in_columns=False
    )
