"""task=choose_k: suggest a number of components."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchreduce import analysis, plot
from torchreduce.io.csv_output import write_csv
from torchreduce.report.wording import wording_of
from torchreduce.runtime.shard import Shard
from torchreduce.training.run.preprocessing import fit_steps
from torchreduce.training.run.run import Run
from torchreduce.training.settings.job import Job
from torchreduce.training.settings.trust import built


def run(job: Job, shard: Shard, device: torch.device) -> dict[str, Any]:
    with Run(job, shard, device) as run:
        method = built(job.config["method"])
        table = run.read_data_for(method)
        choice = analysis.choose_k(
            fit_steps(run, method)[1], method, job.config["task"]["ks"], device=run.wanted_device
        )
        run.begin()
        report = run.report(f"How many components for {wording_of(method).method} of {run.data_name}?")
        report.summary = f"Suggestion: {choice.suggestion}. {choice.reason}"
        report.tables["For each number of components"] = choice.table, ""
        report.figures["choice"] = plot.choice(choice), choice.reason
        if choice.consensus:
            report.figures["consensus"] = (
                plot.consensus(choice),
                "How often two rows fall under one component. Clean blocks are stable groups.",
            )
        run.say(choice.table.head(20).to_string(index=False))

        def write(folder: Path) -> None:
            write_csv(choice.table, folder / "choice.csv")
            if choice.clusters:
                known = {"id": table.ids} | ({} if table.labels is None else {"label": table.labels})
                found = {f"k{k}": groups for k, groups in choice.clusters.items()}
                write_csv(pd.DataFrame(known).iloc[choice.rows].assign(**found), folder / "clusters.csv")

        return run.finish(report, {"suggestion": choice.suggestion, "reason": choice.reason}, write)
