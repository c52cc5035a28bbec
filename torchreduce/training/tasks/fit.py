"""task=fit: fit one method, and report on its map."""

from pathlib import Path
from typing import Any

import torch

from torchreduce.exceptions import MixedProcessorsWarning
from torchreduce.report.wording import wording_of
from torchreduce.runtime.shard import ALONE, Shard
from torchreduce.runtime.warning import warn
from torchreduce.training.lightning.checkpoints import state_to_resume
from torchreduce.training.lightning.fitting import Fit
from torchreduce.training.processes.arithmetic import round_alike
from torchreduce.training.run.batches import report_batches
from torchreduce.training.run.checks import draw_checks
from torchreduce.training.run.clusters import check_cluster_settings
from torchreduce.training.run.findings import Findings
from torchreduce.training.run.meaning import explain_map
from torchreduce.training.run.outputs import write_tables
from torchreduce.training.run.row_results import written_in_parts
from torchreduce.training.run.run import Run
from torchreduce.training.settings.job import Job
from torchreduce.training.settings.trust import built


def run(job: Job, shard: Shard, device: torch.device) -> dict[str, Any]:
    method = built(job.config["method"])
    method.check_parameters()
    is_mixed = shard.world > 1 and not method.allows_mixed_processors and not round_alike(shard, device)
    if is_mixed and shard.rank > 0:
        return {}
    if is_mixed:
        shard = ALONE
        job.config["trainer"] |= {"devices": 1, "num_nodes": 1}
    with Run(job, shard, device) as run:
        if is_mixed:
            warn(
                f"The processes run on different kinds of processor, or with different threads, and "
                f"{type(method).__name__} needs them to round alike. The first process fits alone.",
                MixedProcessorsWarning,
            )
        run.read_data_for(method)
        check_cluster_settings(run)
        earlier = state_to_resume(run)
        history = earlier["history"] if earlier else None
        if run.survey:  # its first stages already need the folder
            run.begin(history)
        fit = Fit.prepare(run, method, earlier)
        if not run.survey:
            run.begin(history)
        fit.train(run.folder / "last.ckpt")
        if run.survey:
            placed = ((rows, (z, None)) for rows, z in fit.own_positions())
            findings = written_in_parts(run, fit.model, fit.sample_positions, placed)
        else:
            findings = Findings(run, fit.model, fit.positions()) if run.writes else None
        if findings is None:
            return {}
        history, seconds = fit.history, fit.seconds
        del fit  # the report can use the solver's memory

        report = run.report(f"{wording_of(method).method} of {run.data_name}")
        report.scores = findings.score()
        findings.draw_map(report)
        report_batches(findings, report)
        explain_map(findings, report)
        draw_checks(findings, report, history)
        report.scores["fit_seconds"] = seconds

        def write(folder: Path) -> None:
            findings.save_model(folder / "model.pt")
            write_tables(findings, folder)

        return run.finish(report, report.scores, write, findings.revealed())
