"""task=fit: fit one method, and report on its map."""

from pathlib import Path
from typing import Any

import hydra
import torch

from torchreduce.report.wording import wording_of
from torchreduce.runtime.shard import Shard
from torchreduce.training.lightning.checkpoints import state_to_resume
from torchreduce.training.lightning.fitting import Fit
from torchreduce.training.run.checks import draw_checks
from torchreduce.training.run.findings import Findings, check_cluster_settings
from torchreduce.training.run.meaning import explain_map
from torchreduce.training.run.run import Run
from torchreduce.training.settings.job import Job


def run(job: Job, shard: Shard, device: torch.device) -> dict[str, Any]:
    with Run(job, shard, device) as run:
        method = hydra.utils.instantiate(job.config["method"], _convert_="all")
        method.check_parameters()
        run.read_data_for(method)
        check_cluster_settings(run)
        earlier = state_to_resume(run)
        fit = Fit.prepare(run, method, earlier)
        run.begin(earlier["history"] if earlier else None)
        fit.train(run.folder / "last.ckpt")
        if not run.writes:
            return {}

        findings, report = (
            Findings(run, fit.model, fit.positions()),
            run.report(f"{wording_of(method).method} of {run.data_name}"),
        )
        report.scores = findings.score()
        findings.draw_map(report)
        explain_map(findings, report)
        draw_checks(findings, report, fit.history)
        report.scores["fit_seconds"] = fit.seconds

        def write(folder: Path) -> None:
            fit.model.save(folder / "model.pt")
            findings.write_tables(folder)

        return run.finish(report, report.scores, write, [method])
