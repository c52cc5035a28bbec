"""The results of one run, kept on disk so that a run that was cut short can go on."""

import argparse
import hashlib
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import torchreduce
from benchmarks.rows import Row

LIBRARIES = (
    "torch numba scikit-learn scikit-learn-intelex scipy pandas openTSNE umap-learn pacmap phate scanpy "
    "scranpy manifolds-rs rinnd pynndescent brisc harmonypy python-picard gower"
)


class Record:
    """Results from other code, another machine or other options are dropped."""

    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        self.path, self.setting = path, _setting(options)
        kept = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        self.results: dict[str, list[Row]] = kept["results"] if kept.get("setting") == self.setting else {}

    def add(self, name: str, rows: list[Row]) -> None:
        self.results[name] = rows
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps({"setting": self.setting, "results": self.results}), encoding="utf-8")


def _setting(options: argparse.Namespace) -> dict[str, Any]:
    sources = sorted(Path(torchreduce.__file__).parent.rglob("*.py"))
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "code": hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest(),
        "processor": f"{_processor()} with {torch.backends.cpu.get_cpu_capability()}",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "libraries": [
            f"{name} {installed[name.lower()]}" for name in LIBRARIES.split() if name.lower() in installed
        ],
    } | {name: getattr(options, name) for name in ("device", "threads", "seed")}


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    named = described.exists() and re.search(r"model name\s*: (.*)", described.read_text())
    return named[1] if named else platform.processor()
