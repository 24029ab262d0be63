import re
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.ratios import ratio_of_times
from benchmarks.results import Results


def result(ms, error=0.0, race="now"):
    return {"race": race, "ms": ms, "rounds": [ms] * 3, "error": error, "right": error < 1e-3}


def written(tmp_path, **rows):
    results, page = Results(tmp_path / "results.json"), tmp_path / "performance.md"
    for model, row in rows.items():
        results.merge(row, "latency", model, "1")
    page.write_text("Before.\n<!-- classic -->\nstale\n<!-- /classic -->\nAfter.\n")
    report.write({"cpu": results}, page)
    text = page.read_text(encoding="utf-8")
    report.write({"cpu": results}, page)
    assert page.read_text(encoding="utf-8") == text
    return text


def test_rivals_are_from_the_same_race_and_may_be_wrong_but_not_garbage(tmp_path):
    row = {
        "lanewise": result(4),
        "onnxruntime": result(9),
        "openvino": result(2, race="earlier"),
        "litert": result(8, 0.2),
        "mnn": result(1, 1.0),
        "ncnn": {"race": "now", "failure": "it crashed"},
        "openvino-default": result(3, 0.02),
    }
    text = written(tmp_path, resnet18=row, resnet50={"lanewise": result(10), "ncnn": result(80)})
    assert "| 4 / 0 | 9 / 0 | (2 / 0) | **8 / 2e-1 wrong** | 1 / 1 garbage | fails | 2.00x ±0.0% |" in text
    assert "**4.00x ±0.0%**, lowest 2.00x, on only 2 |  | 1 to 2 |" in text
    assert text.startswith("Before.\n") and "<!-- /classic -->\nAfter.\n" in text and "stale" not in text
    assert "4.00" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()
    assert ", on only 2" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


def test_only_fast_may_be_inexact_and_keep_its_speed_up(tmp_path):
    row = {"lanewise": result(4, 0.01), "fast": result(2, 0.01), "mnn": result(6)}
    text = written(tmp_path, unet=row | {"openvino-default": result(3, 0.1)})
    assert "| recent, 8 models" not in text
    assert "fast over the best peer | **3.00x" in text and "default | **1.50x" in text


def test_a_block_names_each_cpu_that_has_figures_for_it(tmp_path):
    by_cpu = {cpu: Results(tmp_path / f"{cpu}.json") for cpu in ("new", "old")}
    by_cpu["new"].merge({"lanewise": result(1), "mnn": result(3)}, "latency", "resnet18", "1")
    by_cpu["old"].merge({"lanewise": result(2), "mnn": result(4)}, "latency", "unet", "1")
    report.write(by_cpu, tmp_path / "page.md")
    blocks = dict(re.findall(r"<!-- (\S+) -->\n(.*?)\n<!--", (tmp_path / "page.md").read_text("utf-8"), re.S))
    assert re.findall(r"On `(\w+)`|\*\*([\d.]+)x", blocks["summary"]) == [
        ("new", ""),
        ("", "3.00"),
        ("old", ""),
        ("", "2.00"),
    ]
    assert "`old`" not in blocks["classic"] and "`new`" not in blocks["recent"]
    assert blocks["quantised"] == "Not measured."


def test_times_of_pages_show_without_the_run_of_shapes(tmp_path):
    results = Results(tmp_path / "results.json")
    results.merge({"lanewise": 0.2, "reference": 0.5}, "pages")
    report.write({"cpu": results}, tmp_path / "page.md")
    rows = "| lanewise | 200 |  |  |  |\n| ONNX Runtime | 500 |  |  |  |"
    assert rows in (tmp_path / "page.md").read_text("utf-8")


def test_noise_that_both_entrants_meet_does_not_widen_the_interval():
    noisy = {"ms": 1, "rounds": [1, 1.2, 1.4, 1.6, 1.8]}
    alike = {"ms": 2, "rounds": [2 * ms for ms in noisy["rounds"]]}
    assert ratio_of_times(alike, noisy).margin == pytest.approx(0)
    assert ratio_of_times({"ms": 2, "rounds": [2] * 5}, noisy).margin > 0.1
