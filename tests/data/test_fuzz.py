"""A damaged file gives a table or a ValueError, and nothing else."""

import random

import pandas as pd
import pytest

import torchreduce as tr

ROUNDS = 150
ROWS = "".join(f"g{i}\t{i}.5\t{i * i % 7}\t{9 - i}\n" for i in range(6))
TEXTS = {
    "comma.csv": 'id,a,b,site\ns1,1.5,2,"x, y"\ns2,NA,3,z\ns3,2e3,4,z\ns4,-1,,w\n',
    "semicolon.csv": 'Title\n# note\n"";a;b\n"1";1,5;2\n"2";2,5;1.000,5\n"3";3;4\n',
    "space.txt": 'a b\n"r 1"  1 2\n"r 2"  3 4\n"r 3"  5 7\n',
    "x.gct": "#1.2\n6\t2\nName\tDescription\ts1\ts2\n" + ROWS,
    "x.v3.gct": "#1.3\n6\t2\t1\t1\nid\tkind\ts1\ts2\ndose\tna\t1\t2\n" + ROWS,
    "series_matrix.txt": '!Series_title\t"t"\n!Sample_title\t"a"\t"b"\t"c"\n!series_matrix_table_begin\n'
    f'"ID_REF"\t"G1"\t"G2"\t"G3"\n{ROWS}!series_matrix_table_end\n',
    "counts.txt": "# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\ta.bam\tb.bam\n"
    + "".join(f"g{i}\t1\t5\t9\t+\t4\t{i}\t3\n" for i in range(4)),
    "x.shared": "label\tGroup\tnumOtus\tOtu1\tOtu2\n0.03\ta\t2\t1\t0\n0.03\tb\t2\t4\t2\n",
    "x.raw": "FID IID PAT MAT SEX PHENOTYPE rs1_A rs2_G\nf a 0 0 1 -9 0 2\nf b 0 0 2 -9 NA 1\n",
    "words.vec": '3 4\n, 0.5 -1.5 2.0 1e-3\n" 1.5 0.25 -2.0 3.0\nthe -0.5 1.0 2.5 0.125\n',
    "glove.txt": ', 0.5 -1.5 2.0 1e-3\n" 1.5 0.25 -2.0 3.0\nthe -0.5 1.0 2.5 0.125\n',
    "lists.csv": 'id,v\na,"[1.5, 2, -3]"\nb,"[0.5, 1, 4]"\nc,"[2.5, 0, 1]"\n',
    "x.jsonl": '{"id": "a", "v": [1.5, 2], "m": {"k": 1}}\n{"id": "b", "v": [0.5, 1], "m": {"k": 2}}\n',
    "htseq.txt": "gene\ta\tb\tc\n" + ROWS + "__no_feature\t9\t9\t9\n",
    "clades.txt": "#mpa\nclade_name\ta\tb\nk__A\t100\t100\nk__A|s__B\t40\t70\nk__A|s__C\t60\t30\n",
    "survey.csv": 'Progress,ResponseId,Q1\nProgress,Response ID,"How\nso?"\n'
    + '"{""ImportId"":1}",' * 2
    + '"{""ImportId"":1}"\n100,R_1,3\n100,R_2,4\n',
    "x.dist": "3\na\nb 0.5\nc 0.25 0.75\n",
}
PIECES = [*(bytes([byte]) for byte in b'\t\n\r ,;"#!.-09e\0\xff'), b"", b"NA", b"\n\n", b"9" * 30, b"sep=;\n"]


def damaged(data, draws):
    for _ in range(draws.randint(1, 3)):
        start = draws.randrange(len(data) + 1)
        stop = start + draws.choice([0, 1, 1, 5, 30, len(data)])
        piece = draws.choice(PIECES) if draws.random() < 0.8 else data[draws.randrange(start + 1) : start]
        data = data[:start] + piece + data[stop:]
    return data


@pytest.mark.parametrize("name", [*TEXTS, "x.xlsx"])
def test_damage_gives_a_table_or_a_clear_error(name, tmp_path):
    path, draws, refusals = tmp_path / name, random.Random(name), []
    if name in TEXTS:
        path.write_text(TEXTS[name])
    else:
        pd.DataFrame({"a": [1.5, 2, 4], "b": [3, 1, 2]}).to_excel(path)
    whole = path.read_bytes()
    assert len(tr.read(path)) > 1
    for _ in range(ROUNDS):
        path.write_bytes(damaged(whole, draws))
        try:
            table = tr.read(path)
        except ValueError as error:
            refusals.append((type(error), len(str(error).split()) > 3))
        else:
            assert len(table.ids) == table.values.shape[0] > 0
    assert set(refusals) == {(ValueError, True)}
