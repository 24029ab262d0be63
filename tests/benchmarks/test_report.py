from xml.etree import ElementTree

from benchmarks import report
from benchmarks.results import Results


def result(milliseconds, difference=0.0, race="now"):
    return {"seconds": milliseconds / 1e3, "difference": difference, "failure": None, "race": race}


def test_only_right_answers_from_the_same_race_are_rivals(tmp_path):
    results, page = Results(tmp_path / "results.json"), tmp_path / "performance.md"
    results.merge({"openvino": result(2, race="earlier")}, "latency", "resnet18", "1")
    row = {"lanewise": result(4), "onnxruntime": result(8), "litert": result(9, None), "mnn": result(1, 0.2)}
    results.merge(row, "latency", "resnet18", "1")
    results.merge({"lanewise": result(10), "ncnn": result(5)}, "latency", "resnet50", "1")
    page.write_text("Before.\n<!-- suite -->\nstale\n<!-- /suite -->\nAfter.\n")

    report.write(results, page)

    text = page.read_text()
    assert "| resnet18 | 4.00 | **8.00** | (2.00) | 9.00 | wrong |  | 2.00x |" in text
    assert "| 0.50x |" in text and "| **1.00x** |" in text
    assert text.startswith("Before.\n") and "<!-- /suite -->\nAfter.\n" in text and "stale" not in text
    assert {"resnet18", "2.00", "0.50"} <= set(
        ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()
    )
    report.write(results, page)
    assert page.read_text() == text
