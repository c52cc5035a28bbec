import json
import sys

import pandas as pd
import pytest
import yaml

from tests.training.support import quick_method, run, table_file
from tests.training.test_resume import run_until_signal


def from_csv(folder):
    rows, config = (
        pd.read_csv(folder / "logs" / "metrics.csv"),
        yaml.safe_load((folder / "logs" / "hparams.yaml").read_text()),
    )
    series = {name: rows.set_index("step")[name].dropna().to_dict() for name in rows.columns.drop("step")}
    return config, series, {path.stem for path in (folder / "figures").iterdir()}


def from_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    events = EventAccumulator(str(folder / "logs")).Reload()
    start = HParamsPluginData.FromString(events.PluginTagToContent("hparams")["_hparams_/session_start_info"])
    config = {
        name: value.string_value or value.number_value
        for name, value in start.session_start_info.hparams.items()
    }
    series = {
        name: {event.step: event.value for event in events.Scalars(name)} for name in events.Tags()["scalars"]
    }
    return config, series, {name.removeprefix("figures/") for name in events.Tags()["images"]}


def from_mlflow(folder):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{folder.parent}/mlflow.db")
    (tracked,) = client.search_runs(client.get_experiment_by_name("torchreduce").experiment_id)
    assert tracked.info.status == "FINISHED"
    series = {
        name: {m.step: m.value for m in client.get_metric_history(tracked.info.run_id, name)}
        for name in tracked.data.metrics
    }
    return (
        tracked.data.params,
        series,
        {a.path[len("figures/") : -4] for a in client.list_artifacts(tracked.info.run_id, "figures")},
    )


def from_wandb(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    config, series, ids = {}, {}, set()
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        for record in map(Record.FromString, wandb_records(path.read_bytes())):
            ids |= {record.run.run_id} - {""}
            config |= {item.key: json.loads(item.value_json) for item in record.config.update if item.key}
            row = {
                item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item
            }
            for name, value in row.items():
                series.setdefault(name, {})[row.get("trainer/global_step")] = value
    assert len(ids) == 1
    return config, series, {name.removeprefix("figures/") for name in series}


def wandb_records(log):
    """The records of a LevelDB-style log: chunks with 7-byte headers, in blocks of 32 KiB."""
    at, pending = 7, b""
    while at + 7 <= len(log):
        size, kind = int.from_bytes(log[at + 4 : at + 6], "little"), log[at + 6]
        pending, at = pending + log[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # whole, or last
            yield pending
            pending = b""


@pytest.mark.parametrize("read_back", [from_csv, from_tensorboard, from_mlflow, from_wandb])
def test_a_stopped_and_resumed_job_is_one_tracked_run(read_back, tmp_path, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb_home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    logger, folder = read_back.__name__.removeprefix("from_"), tmp_path / "run"
    run_until_signal(
        monkeypatch,
        *table_file(tmp_path),
        *quick_method("tsne"),
        f"logger={logger}",
        f"run_dir={folder}",
        step=7,
    )
    scores = run(f"resume={folder}")
    (config, series, figures), record = read_back(folder), json.loads((folder / "run.json").read_text())
    assert (float(config["method.perplexity"]), float(config["method.random_state"])) == (3, 0)
    assert config["run.data_fingerprint"] == record["data_fingerprint"]
    assert config["run.versions.torch"] == record["versions"]["torch"]
    assert list(series["kl_divergence"]) == [1, 5, 10, 13]
    assert list(series["final/trustworthiness"].values()) == pytest.approx([scores["trustworthiness"]])
    assert "map" in figures


@pytest.mark.parametrize("logger", ["tensorboard", "mlflow", "wandb"])
def test_a_missing_logger_says_what_to_install(logger, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, logger, None)
    with pytest.raises(ValueError, match=f"pip install {logger}"):
        run(f"logger={logger}", f"run_dir={tmp_path}/run")


def test_the_address_of_mlflows_store_is_written_nowhere(tmp_path, monkeypatch):
    store = tmp_path / "hunter2" / "mlflow.db"
    store.parent.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}")
    overrides = [*table_file(tmp_path), "method=pca", "logger=mlflow"]
    run(*overrides, "run_dir=run")
    assert "hunter2" not in str(from_mlflow(store)[0])
    assert not [path for path in tmp_path.glob("run/*.*") if b"hunter2" in path.read_bytes()]
    with pytest.raises(ValueError, match="holds a password") as refusal:
        run(*overrides, "logger.tracking_uri=postgresql://lab:hunter2@127.0.0.1/runs", "run_dir=other")
    assert "hunter2" not in str(refusal.value)
