"""The benchmarks' own logic. Nothing here is timed."""

import argparse
import os
import re
import time

import pytest

from benchmarks.catalogue import CASES
from benchmarks.command import BENCHMARKS
from benchmarks.everyday.job import Job, run
from benchmarks.page import write_page
from benchmarks.record import Record
from benchmarks.timing import timed
from tests.training.support import ROOT

PAGES = "headlines.md", "benchmarks.md", "large-data.md", "samples.md", "new-rows.md", "overall-layout.md"
OPTIONS = {"device": "cpu", "threads": 2, "seed": 0}


def contender(name, seconds):
    return {"contender": name, "seconds": seconds, "× ours": seconds and seconds / 2, "quality": "good"}


def test_the_page_counts_the_jobs_against_their_fastest_peer(tmp_path):
    results = {name: [contender("torchreduce", 2.0)] for name in BENCHMARKS}
    results["pca"] += [contender("slow", 50.0), contender("quick", 1.0)]
    results["ica"] += [
        contender("absent", None),
        contender("slow", 50.0),
        contender("torchreduce, less", 1.0),
    ]
    results["everyday"] = [run("command line", Job("a table", int))]
    write_page(tmp_path, Record(tmp_path / "none", argparse.Namespace(**OPTIONS)).setting, results)
    text = " ".join((tmp_path / "benchmarks.md").read_text(encoding="utf-8").split())
    assert re.search("shows the 2 jobs .* that aim on 1, and is slower than the peer on 1", text)
    assert "| | slow | 50 | 25 | good |" in text
    assert (tmp_path / "images" / "benchmarks.png").exists()


def test_a_run_goes_on_only_in_the_same_setting(tmp_path):
    path, rows = tmp_path / "record.json", [contender("torchreduce", 2.0)]
    Record(path, argparse.Namespace(**OPTIONS)).add("pca", rows)
    assert Record(path, argparse.Namespace(**OPTIONS)).results == {"pca": rows}
    assert Record(path, argparse.Namespace(**OPTIONS | {"threads": 1})).results == {}


def never_ends(x, device):
    time.sleep(3600)


def test_a_peer_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr("os.environ", os.environ.copy())  # which `timed` changes
    with pytest.raises(TimeoutError):
        timed(never_ends, "", "cpu", 1, patience=0.1)


def test_the_readmes_headlines_are_on_the_page():
    page = "".join((ROOT / "docs" / name).read_text("utf-8") for name in PAGES)
    assert all(f"`{name}`" in page for name in BENCHMARKS)
    headlines = re.findall(
        r"\| (.+) \| ([\d.]+) \| ([\d.]+)× (.+) \|", (ROOT / "README.md").read_text("utf-8")
    )
    assert headlines
    names = {job: name for name, (job, _) in CASES.items()}
    for job, seconds, gain, peer in headlines:
        rows = page.partition(f"(`{names[job]}`)")[2].partition("(`")[0]
        assert rows.startswith(f" | torchreduce | {seconds} |")
        assert re.search(rf"\| {peer} \| [\d.]+ \| {gain} \|", rows)
