"""Where a run keeps its finished stages, and when a later attempt may use them."""

import json
import shutil
from pathlib import Path
from typing import Any

from torchreduce import __version__

SCRATCH = "scratch"


def prepare_scratch(folder: Path, fingerprint: str, settings: dict[str, Any]) -> None:
    """Empty it, unless it is of these data and settings. A checkpoint's own graph is checked by itself."""
    scratch, about = folder / SCRATCH, folder / SCRATCH / "about.json"
    fit = {name: value for name, value in settings.items() if not name.startswith("data.")}
    wanted = json.dumps({"version": __version__, "fingerprint": fingerprint, "settings": fit}, sort_keys=True)
    if about.is_file() and about.read_text(encoding="utf-8") == wanted:
        return
    if about.is_file() and (folder / "last.ckpt").exists():
        for path in scratch.iterdir():
            if not path.name.startswith("graph."):
                path.unlink()
    elif about.is_file():
        shutil.rmtree(scratch)
    elif scratch.exists() and any(scratch.iterdir()):
        raise FileExistsError(f"{folder} already holds {SCRATCH}. Choose another run_dir.")
    scratch.mkdir(exist_ok=True)
    about.write_text(wanted, encoding="utf-8")
