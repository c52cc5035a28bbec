"""The Broad Institute's GCT files, versions 1.2 and 1.3."""

from torchreduce.io.options import Reading
from torchreduce.io.parts import distinct_names
from torchreduce.io.sheets.delimited import read_tabbed, split_lines
from torchreduce.io.sheets.sheet import Sheet

SIGNATURE = rb"#1\.[23]\s*\n\d+\s+\d+"
MISSING_CODE = -666  # the Connectivity Map's
_MISSING_TEXT = ("-666", "-666.0", "na")


def read_gct(reading: Reading) -> Sheet:
    try:
        _, sizes, rest = reading.text.split(b"\n", 2)
        features, samples, described, annotated = [*map(int, sizes.split()), 1, 0][:4]
        header, *lines, body = rest.split(b"\n", 1 + annotated)
    except (ValueError, OverflowError) as error:
        raise ValueError("A GCT file needs its sizes on line 2, and then a header and a table.") from error
    sheet = read_tabbed(header + b"\n" + body, reading.notes)
    if (len(sheet), len(sheet.names)) != (features, 1 + described + samples):
        found = f"{len(sheet):,} and {len(sheet.names) - 1 - described:,}"
        raise ValueError(
            f"The GCT file says that it has {features:,} features and {samples:,} samples, but has {found}."
        )
    rows = [row for _, row in split_lines(map(bytes.decode, lines), "\t")]
    if any(len(row) < len(sheet.names) for row in rows):
        raise ValueError("A line under the GCT file's header does not describe every sample.")
    cells = [
        ["" if cell in _MISSING_TEXT else cell for cell in row[1 + described :][:samples]] for row in rows
    ]
    names = distinct_names([row[0] for row in rows], [])
    annotations = Sheet.of_text([sheet.names[1 + described :], *cells], ["", *names]) if samples else None
    is_missing = sheet.values == MISSING_CODE
    is_missing[0] = False
    return sheet.with_missing(is_missing).with_roles(
        ids=sheet.names[:1],
        described_by=sheet.names[1 : 1 + described],
        samples_in_columns=True,
        sample_annotations=annotations,
    )
