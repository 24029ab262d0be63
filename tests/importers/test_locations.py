"""Paths, external data and the hub."""

import sys
import types

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import InputError, ModelError
from tests.support.onnx_models import Net, noise

X, WEIGHT = noise(2, 40), noise(40, seed=1)


@pytest.fixture
def path(tmp_path):
    net, path = Net(), tmp_path / "modèle dir" / "net.onnx"
    net.Add(net.input(X), WEIGHT)
    path.parent.mkdir()
    onnx.save(net.model(), path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_is_found_beside_the_model(path):
    np.testing.assert_array_equal(lanewise.load(path)(X), X + WEIGHT)
    with pytest.raises(ModelError, match="must be loaded by its path"):
        lanewise.load(path.read_bytes())


def test_model_and_data_may_both_be_links_into_a_cache(path, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file in path.parent.iterdir():
        (snapshot / file.name).symlink_to(file)
    np.testing.assert_array_equal(lanewise.load(snapshot / path.name)(X), X + WEIGHT)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(path, tmp_path, way):
    outside = path.with_name("net.data").rename(tmp_path / "net.data")
    path.with_name("link").symlink_to(outside)
    relocate(path, location={"parent": "../net.data", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(ModelError, match="outside the model's folder"):
        lanewise.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone"}, "'gone', which is not a file"),
        ({"offset": "8"}, "bytes 8 to 168, but that file has 160"),
        ({"offset": "-8"}, "bytes -8"),
        ({"length": "80"}, "has 80 bytes"),
        ({"length": "many"}, "cannot be read"),
    ],
)
def test_external_data_must_fit_its_file(path, entries, message):
    relocate(path, **entries)
    with pytest.raises(ModelError, match=message):
        lanewise.load(path)


@pytest.mark.parametrize(
    ("suffix", "revision"), [("", None), ("@v1.0", "v1.0"), ("@refs/pr/3", "refs/pr/3"), ("@a%2Fb", "a/b")]
)
def test_the_hub_serves_the_model_and_its_data(path, monkeypatch, suffix, revision):
    requests = []

    def hf_hub_download(repo, file, revision):
        requests.append((repo, file, revision))
        if not file.startswith("onnx/"):
            raise OSError("404")
        return str(path.with_name(file.removeprefix("onnx/")))

    monkeypatch.setitem(
        sys.modules, "huggingface_hub", types.SimpleNamespace(hf_hub_download=hf_hub_download)
    )
    np.testing.assert_array_equal(lanewise.load(f"hf://owner/repo{suffix}/onnx/net.onnx")(X), X + WEIGHT)
    assert requests == [("owner/repo", f"onnx/{name}", revision) for name in ("net.onnx", "net.data")]
    with pytest.raises(ModelError, match=r"cannot download 'other.onnx' from 'owner/repo'.*404"):
        lanewise.load("hf://owner/repo/other.onnx")


def test_hub_mistakes_say_what_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="expected hf://owner/repo"):
        lanewise.load("hf://owner/net.onnx")
    with pytest.raises(InputError, match="pip install huggingface_hub"):
        lanewise.load("hf://owner/repo/net.onnx")
