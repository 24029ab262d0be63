"""`lanewise run -o results.csv` and `.jsonl`, and `--resume`."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from lanewise import InputError
from lanewise.tools.files.samples import SampleFiles
from lanewise.tools.tables.json_lines import JsonLines
from lanewise.tools.tables.keys import Stamp
from lanewise.tools.tables.table import open_table
from tests.cli.test_boxes import ROWS, detector
from tests.cli.test_run import UNIT, picture
from tests.support.onnx_models import noise
from tests.support.small_models import saved

either = pytest.mark.parametrize("table", ["t.csv", "t.jsonl"])


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if str(path).endswith(".csv") else map(json.loads, file))


def cells(path, *columns):
    return [tuple(row[column].replace(os.sep, "/") for column in columns) for row in rows_of(path)]


@pytest.fixture
def run(cli, colours):
    picture("in/a.png", (51, 255, 0)), picture("in/c.png", "blue")
    Path("in/b.jpg").write_text("torn")
    return lambda *more, folder="in": cli("run", colours, folder, *UNIT, *more)


def test_a_classifiers_table(run):
    code, out, err = run("-o", "t.csv", "--labels", "labels.txt", "--top", 2)
    assert (code, out) == (1, "saved t.csv: 3 inputs, 1 error\n") and "b.jpg" in err
    assert cells("t.csv", "input", "rank", "class", "label", "error") == [
        ("in/a.png", "1", "1", "green", ""),
        ("in/a.png", "2", "0", "red", ""),
        ("in/b.jpg", "", "", "", "not a picture that Pillow reads, nor a .npy or .npz file"),
        ("in/c.png", "1", "2", "blue", ""),
        ("in/c.png", "2", "0", "red", ""),
    ]
    printed = run("-o", "t.jsonl", "--labels", "labels.txt", "--top", 2, "--json").json["results"]
    assert [row.get("top") for row in rows_of("t.jsonl")] == [result.get("top") for result in printed]
    assert np.float32(rows_of("t.csv")[1]["score"]) == printed[0]["top"][1]["score"] == pytest.approx(0.2)


def test_without_labels_the_table_has_the_values_or_the_top_classes(run):
    run("-o", "t.csv"), run("-o", "top.csv", "--top", 1)
    assert cells("t.csv", "output", "shape", "argmax", "values")[2] == ("y", "[1, 3]", "2", "[0.0,0.0,1.0]")
    assert cells("top.csv", "class", "label", "score")[2] == ("2", "class 2", "1.0")


@pytest.mark.slow
def test_a_detectors_table_has_a_row_even_for_a_picture_with_no_boxes(cli):
    command = ("run", detector(ROWS[None], names="{0: 'cat', 1: '=1+1'}"), "wide.png", "--fit", "stretch")
    assert cli(*command, "-o", "t.csv").code == cli(*command, "-o", "none.csv", "--score", 0.95).code == 0
    assert cells("t.csv", "count", "label", "score", "left", "bottom") == [
        ("2", "'=1+1", "0.9", "0.0", "50.0"),
        ("2", "cat", "0.3", "100.0", "200.0"),
    ]
    assert cells("none.csv", "input", "count", "label", "error") == [("wide.png", "0", "", "")]
    assert cli("run", detector(noise(1, 9, 6)), "wide.png", "-o", "other.csv").code == 0
    assert cells("other.csv", "shape", "label") == [("[1, 9, 6]", "")]


@either
def test_a_table_is_replaced_only_with_force_and_by_a_run_that_gives_a_row(run, table):
    Path(table).write_text("mine")
    Path("two.txt").write_text("a\nb")
    assert "--resume, or replace it with --force" in run("-o", table).err
    assert "line 1 is not as" in run("-o", table, "--resume").err
    assert "2 labels for 3" in run("-o", table, "--force", "--labels", "two.txt").err
    assert "would overwrite the input" in run("-o", table, "--force", "--labels", table).err
    assert Path(table).read_text() == "mine"
    run("-o", table, "--force")
    assert len(rows_of(table)) == 3


def test_a_mistyped_folder_neither_starts_a_table_nor_replaces_one(run):
    assert "typo: No such file" in run("-o", "t.csv", folder="typo").err and not Path("t.csv").exists()
    Path("t.csv").write_text("mine")
    assert run("-o", "t.csv", "--force", folder="typo").code == 1 and Path("t.csv").read_text() == "mine"


def test_a_full_disk_names_the_table(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "t.jsonl", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with (
            pytest.raises(InputError, match=r"cannot write .*t\.jsonl: "),
            open_table(path, JsonLines(), Stamp.of(1, 2, 3), [], may_exist=False) as table,
        ):
            table.add(SampleFiles(("a.png",)), {"input": "a.png"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_two_runs_cannot_share_a_table(run):
    with open_table(Path("t.jsonl"), JsonLines(), Stamp.of(1, 2, 3), [], may_exist=False):
        for option in ("--force", "--resume"):
            assert "another run is writing" in run("-o", "t.jsonl", option).err


@either
def test_resuming_takes_the_same_folder_by_any_name_and_adds_only_new_files(run, cli, table, monkeypatch):
    run("-o", table, "--resume")
    before = Path(table).read_bytes()
    picture("in/0.png", "red")
    monkeypatch.chdir("in")
    for folder in (".", os.path.abspath("../in")):
        code, out, _ = cli(
            "run", "../colours.onnx", folder, "--mean", 0, "--std", 255, "-o", f"../{table}", "--resume"
        )
        assert code == 1 and "4 inputs, 1 error" in out
    assert Path("..", table).read_bytes().startswith(before)
    assert [Path(row["input"]).name for row in rows_of(f"../{table}")] == ["a.png", "b.jpg", "c.png", "0.png"]


@pytest.mark.slow
@either
def test_resuming_refuses_the_table_of_another_job(run, cli, table):
    run("-o", table)
    before, resuming = Path(table).read_bytes(), ("-o", table, "--resume")
    shutil.copytree("in", "elsewhere")
    other = saved("other.onnx", "g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Neg (x) }")
    assert "made with another model" in cli("run", other, "in", *UNIT, *resuming).err
    assert "made with other preprocessing" in run(*resuming, "--bgr").err
    assert "made with other preprocessing" in run(*resuming, "--no-reduce").err
    assert "3 done before" in run(*resuming, "--reduce").out
    assert "made with other options" in run(*resuming, "--labels", "labels.txt").err
    assert "only for other files" in run(*resuming, folder="elsewhere").err
    assert Path(table).read_bytes() == before


@pytest.mark.parametrize(
    "options",
    [
        "--resume",
        "--resume -o out.npz",
        "--resume -o t.csv --force",
        "--resume -o t.csv --state stream",
        "--scheduler tcp://127.0.0.1:1 --state stream",
    ],
)
def test_options_that_do_not_go_together(run, options):
    assert run(*options.split()).code == 2 and not Path("t.csv").exists()
