from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from lanewise.api import profiler
from tests.support.onnx_models import Net
from tests.support.small_models import saved


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_steps_add_up(cli, net):
    report = cli("profile", net, "--json").json
    assert sum(step["flops"] for step in report["steps"]) == 2 * 63_488
    assert sum(step["share_of_time"] for step in report["steps"]) == pytest.approx(1)
    assert "Conv 'stem'" in cli("profile", net).out
    assert len(cli("profile", net, "--json", "--top", 1).json["steps"]) == 1


def test_the_page_stands_alone_and_has_a_mark_for_each_step(cli, net):
    steps = len(cli("profile", net, "--json", "--html", "p.html").json["steps"])
    page = Page("p.html")
    assert page.tags.count("rect") == page.tags.count("tr") - 1 == steps and "circle" in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_names_stay_text(cli):
    name = "</title></td><script>$rows</script>&amp;"
    saved("m.onnx", f'g (float[64] x) => (float[64] y) {{ ["{name}"] y = Relu (x) }}')
    assert cli("profile", "m.onnx", "--html", "p.html").code == 0
    assert Page("p.html").tags.count("script") == 1 and name in Page("p.html").text


def test_a_step_is_held_against_the_peak_of_its_own_arithmetic(cli, monkeypatch):
    net = Net()
    net.MatMulInteger(net.input(np.ones((64, 64), np.uint8)), np.ones((64, 32), np.int8))
    Path("m.onnx").write_bytes(net.model().SerializeToString())
    (step,) = [step for step in cli("profile", "m.onnx", "--json").json["steps"] if step["flops"]]
    assert step["arithmetic"] in ("int8", "int16") and step["arithmetic"] in cli("inspect", "m.onnx").out
    monkeypatch.setattr(profiler, "peak_flops", lambda target, kind: {step["arithmetic"]: 1e3}[kind])
    steps = cli("profile", "m.onnx", "--json", "--threads", 1).json["steps"]
    assert max(step["limit_seconds"] for step in steps) == pytest.approx(step["flops"] / 1e3)
