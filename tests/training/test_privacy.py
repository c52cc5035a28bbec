"""What a run's folder gives away, and what someone else's folder can make a resume do."""

import json
import re
import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import polars
import pyreadstat
import pytest
import scanpy
import yaml

from tests.support import blobs
from tests.training.support import ROOT, command, quick_method, run, shell, table_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = [f"Secret{row}" for row in range(30)]
FRAME = pd.DataFrame(blobs(30, 3), columns=list("abc"))
WARDS = [f"Ward{row % 3}" for row in range(30)]


def everything_written(folder, capsys):
    files = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return files.decode("latin-1") + "".join(capsys.readouterr())


def page_columns(folder):
    points = re.search(r'application/json">(.*?)</script>', (folder / "report.html").read_text())[1]
    return [column["name"] for kind in ("annotations", "features") for column in json.loads(points)[kind]]


def write_layout(layout, folder):
    path, frame = folder / "data.csv", FRAME.assign(patient=NAMES)
    if layout == "beside numeric ids":
        frame.set_axis(pd.RangeIndex(500, 530, name="id")).to_csv(path)
    elif layout == "first":
        frame.iloc[:, ::-1].to_csv(path, index=False)
    elif layout == "twice":
        pd.concat([frame, frame.patient], axis=1).to_csv(path)
    elif layout == "transposed":
        frame.set_axis([f"s{row}" for row in range(30)]).T.to_csv(path)
        return [f"data.path={path}", "data.transpose=true"]
    elif layout == "in a remark":
        path.write_text(frame.to_csv() + "Secret7 withdrew\n")
    elif layout == "among the labels":
        FRAME.set_axis(ids := [f"s{row}" for row in range(30)]).to_csv(path)
        pd.DataFrame({"patient": NAMES, "ward": WARDS}, ids).to_csv(folder / "labels.csv")
        return [f"data.path={path}", f"data.labels={folder / 'labels.csv'}"]
    elif layout == "h5ad":
        obs = pd.DataFrame({"patient": NAMES}, [f"cell{row}" for row in range(30)])
        anndata.AnnData(FRAME.to_numpy(), obs).write_h5ad(path := folder / "data.h5ad")
    else:
        np.savez(path := folder / "data.npz", x=FRAME.to_numpy(), patient=NAMES)
    return [f"data.path={path}"]


@pytest.mark.parametrize(
    "layout",
    ["beside numeric ids", "first", "twice", "transposed", "in a remark", "among the labels", "h5ad", "npz"],
)
def test_a_dropped_column_is_in_no_output(layout, tmp_path, capsys):
    words = ["data=file", *write_layout(layout, tmp_path), "data.drop=[patient]", "method=classical_mds"]
    run(*words, "++data.metadata=all", f"run_dir={tmp_path}/run")
    assert "Secret" not in everything_written(tmp_path / "run", capsys)
    assert layout != "beside numeric ids" or pd.read_csv(tmp_path / "run" / "embedding.csv").id[0] == 500


def unpacked(folder, capsys):
    """With what Parquet and HDF5 may have compressed."""
    parts = [
        everything_written(folder, capsys),
        *(pd.read_parquet(path).to_csv() for path in folder.rglob("*.parquet")),
    ]
    for path in folder.rglob("*.h5ad"):
        with h5py.File(path) as file:
            file.visititems(
                lambda _, part: parts.append(
                    str(np.ravel(part[()]).tolist()) if isinstance(part, h5py.Dataset) else ""
                )
            )
    return " ".join(parts)


def analysed_in_scanpy(path):
    patients = [f"Secret{row % 3}" for row in range(30)]
    obs = pd.DataFrame(
        {"patient": patients, "ward": sorted(WARDS), "number": 7654321 + np.arange(30)}, FRAME.index.map(str)
    )
    obs = obs.assign(sample=obs.patient + "_day1").join(pd.get_dummies(obs.patient))
    data = anndata.AnnData(FRAME.to_numpy(), obs.astype({"patient": "category", "ward": "category"}))
    data.raw = data
    for name in ("patient", "ward"):
        scanpy.tl.rank_genes_groups(data, name, key_added=f"ranks{len(name)}")
        scanpy.tl.dendrogram(data, name)
    data.uns |= {"log": {"steps": ["merged Secret1.h5"]}, "protocol": "v3", "numbers": obs.number.to_numpy()}
    data.obsm = {
        "about": obs[["patient", "ward"]].assign(who=patients),
        "codes": obs[["number"]].to_numpy(float),
    }
    data.var["mean_Secret1"] = 1.5
    data.varm["means"] = pd.DataFrame({"Secret2": 0.5}, data.var_names)
    data.write_h5ad(path)


SECRET_FRAME = FRAME.assign(patient=NAMES, number=7654321 + np.arange(30))
WRITERS = {
    "t.csv": SECRET_FRAME.to_csv,
    "t.xlsx": SECRET_FRAME.to_excel,
    "t.parquet": SECRET_FRAME.to_parquet,
    "index.parquet": SECRET_FRAME.set_index(["patient", "number"]).to_parquet,
    "t.arrow": polars.from_pandas(SECRET_FRAME).write_ipc,
    "t.jsonl": polars.from_pandas(SECRET_FRAME.assign(vector=list(blobs(30, 6)))).write_ndjson,
    "t.sav": lambda path: pyreadstat.write_sav(
        SECRET_FRAME.assign(patient=range(30)),
        path,
        variable_value_labels={"patient": dict(enumerate(NAMES))},
    ),
    "t.dta": lambda path: pyreadstat.write_dta(SECRET_FRAME, path),
    "t.npz": lambda path: np.savez(path, x=FRAME, patient=NAMES, number=SECRET_FRAME.number),
    "t.h5ad": analysed_in_scanpy,
    "index.h5ad": lambda path: anndata.AnnData(
        FRAME.to_numpy(), SECRET_FRAME.iloc[:, 3:].set_index("patient", drop=False), uns={"first": NAMES[:2]}
    ).write_h5ad(path),
}


@pytest.mark.parametrize(
    ("name", "output"), [*((name, "h5ad") for name in WRITERS), ("t.h5ad", "csv"), ("t.h5ad", "parquet")]
)
def test_a_secret_in_a_dropped_column_of_any_format(name, output, tmp_path, capsys):
    WRITERS[name](tmp_path / name)
    words = ["data=file", f"data.path={tmp_path / name}", "method=pca", f"output={output}"]
    run(*words, "data.drop=[patient,number]", f"run_dir={tmp_path}/run")
    written = unpacked(tmp_path / "run", capsys)
    assert not re.search("Secret|76543[2-5]\\d\\b", written)
    assert ("embedding.h5ad holds" in written) == (output == "h5ad")


def test_what_does_not_touch_a_dropped_column_is_kept(tmp_path, capsys):
    analysed_in_scanpy(tmp_path / "t.h5ad")
    words = ["data=file", f"data.path={tmp_path}/t.h5ad", "method=pca", "output=h5ad", "cluster.method=null"]
    run(*words, f"run_dir={tmp_path}/whole")
    assert "Secret" in unpacked(tmp_path / "whole", capsys)
    run(*words, "data.drop=[patient,number]", f"run_dir={tmp_path}/run")
    data = anndata.read_h5ad(tmp_path / "run" / "embedding.h5ad")
    assert set(data.uns) == {"ranks4", "dendrogram_ward", "protocol", "pca"}
    assert (list(data.obs), list(data.obsm["about"]), data.raw.shape) == (["ward"], ["ward"], (30, 3))
    assert "with the columns 'ward'" in capsys.readouterr().out


def test_other_columns_reach_the_page_only_as_metadata(tmp_path, capsys):
    obs = pd.DataFrame({"patient": NAMES, "ward": WARDS}, [f"cell{row}" for row in range(30)])
    anndata.AnnData(FRAME.to_numpy(), obs).write_h5ad(tmp_path / "data.h5ad")
    words = ["data=file", f"data.path={tmp_path}/data.h5ad", "cluster.method=null"]
    run(*words, "method=pca", f"run_dir={tmp_path}/none")
    written = everything_written(tmp_path / "none", capsys)
    assert "Secret" not in written
    assert "Ward1" not in written
    assert "report.html holds ids, the values of 3 features; model.pt holds no row" in written
    run(*words, *quick_method("tsne"), "data.metadata=[ward]", f"run_dir={tmp_path}/ward")
    assert page_columns(tmp_path / "ward") == ["neighbours kept", "ward", "0", "1", "2"]
    assert "the metadata 'ward'; model.pt holds every training row" in capsys.readouterr().out
    with pytest.raises(ValueError, match="no column 'wart'"):
        run(*words, "data.metadata=[wart]", f"run_dir={tmp_path}/misspelt")
    with pytest.raises(Exception, match=r"data\.drop leaves out 'ward'"):
        run(*words, "data.labels=ward", "data.drop=[ward]", f"run_dir={tmp_path}/both")


def test_columns_that_a_model_does_not_use_stay_off_the_page(tmp_path, capsys):
    FRAME.to_csv(tmp_path / "old.csv")
    FRAME.assign(patient=NAMES).set_axis(pd.RangeIndex(500, 530, name="id")).to_csv(tmp_path / "new.csv")
    FRAME.assign(ward=WARDS).to_csv(tmp_path / "wards.csv")
    run("data=file", f"data.path={tmp_path}/old.csv", "method=pca", f"run_dir={tmp_path}/fit")
    for name in ("new", "wards"):
        words = ["task=apply", f"model={tmp_path}/fit/model.pt", "data=file"]
        run(*words, f"data.path={tmp_path}/{name}.csv", f"run_dir={tmp_path}/{name}")
        assert not re.search("Secret|Ward1", everything_written(tmp_path / name, capsys))


@pytest.mark.parametrize(
    "planted",
    [
        {"_target_": "os.mkdir"},
        {"_target_": "torchreduce.training.processes.launch.os.mkdir"},
        {"_target_": "torchreduce.data.images.Path.mkdir"},
        {"_target_": "lightning.pytorch.loggers.csv_logs.ExperimentWriter"},
        {"_target_": "${planted}"},
    ],
)
@pytest.mark.parametrize("place", ["data", "inside the data"])
def test_a_resume_constructs_nothing_foreign(planted, place, tmp_path):
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*table_file(tmp_path), *quick_method("tsne"), "+trainer.max_steps=1", f"run_dir={tmp_path}/run")
    config = yaml.safe_load((path := tmp_path / "run" / "config.yaml").read_text())
    planted = planted | {"_args_": [str(tmp_path / "sprung")]}
    config |= {
        "planted": "os.mkdir",
        "data": planted if place == "data" else config["data"] | {"key": planted},
    }
    path.write_text(yaml.safe_dump(config))
    with pytest.raises(ValueError, match=r"Cannot resume: config\.yaml"):
        run(f"resume={tmp_path}/run")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("again", [["--config-dir", "configs"], ["data._target_=spectra.Spectra"]])
def test_a_labs_class_resumes_once_it_is_named_again(again, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "lab", tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    lab = [f"hydra.searchpath=[{tmp_path}/configs]", "data=spectra"]
    with pytest.raises(ValueError, match="ended the fit early"):
        run(*lab, *quick_method("tsne"), "+trainer.max_steps=1", f"run_dir={tmp_path}/run")
    with pytest.raises(ValueError, match=r"names spectra\.Spectra.*name it again"):
        run(f"resume={tmp_path}/run", "+trainer.max_steps=-1")
    done = shell(command(*again, "resume=run", "+trainer.max_steps=-1"), tmp_path, PYTHONPATH=".")
    assert done.returncode == 0, done.stderr
