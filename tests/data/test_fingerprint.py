"""A table's fingerprint follows its values, and not the version of pandas."""

import pytest

import torchreduce as tr
from torchreduce.io.fingerprint import earlier_fingerprints, fingerprint

TEXT = "id,when,soil,wet,mass\na,2024-01-31,clay,TRUE,1.5\nb,,sand,FALSE,\nc,2023-05-06,,,2\n"


def read(text, folder):
    (folder / "t.csv").write_text(text)
    return tr.read(folder / "t.csv")


def test_it_is_the_same_under_every_pandas(tmp_path):
    table = read(TEXT, tmp_path)
    assert fingerprint(table) == "76b12ee1a1a1b002fa66445f94aa3b31"
    # What 0.2.0 gave under pandas 2 and under pandas 3.
    assert {"2953dfd4aeb32652501eba2de823f7df", "e65052219d365a6cbd6e68bb59303bd6"} <= set(
        earlier_fingerprints(table)
    )


@pytest.mark.parametrize(
    "change", [("01-31", "01-30"), ("clay", "silt"), ("FALSE", ""), ("1.5", "1.6"), ("wet", "dry")]
)
def test_it_follows_every_cell(change, tmp_path):
    assert fingerprint(read(TEXT.replace(*change), tmp_path)) != fingerprint(read(TEXT, tmp_path))
