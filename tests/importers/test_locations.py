"""Paths, external data and the hub."""

import sys

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import InputError, ModelError
from tests.support.availability import require_module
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


def hub_snapshot(path, cache, model_folder, data_folder):
    """The hub's cache: a snapshot links to its repository's blobs, which may link to shared ones."""
    repository = cache / "models--owner--repo"
    snapshot = repository / "snapshots/0123/onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for file, folder in ((path, model_folder), (path.with_name("net.data"), data_folder)):
        blob = repository / "blobs" / file.suffix[1:]
        if folder:
            (cache / folder).mkdir(parents=True)
            blob.symlink_to(file.rename(cache / folder / blob.name))
        else:
            file.rename(blob)
        (snapshot / file.name).symlink_to(blob)
    return snapshot / path.name


@pytest.mark.parametrize("folders", [("blobs/ab", "blobs/cd"), (None, "blobs/cd"), ("blobs/ab", None)])
def test_the_hub_cache_may_keep_model_and_data_apart(path, tmp_path, folders):
    model = hub_snapshot(path, tmp_path / "hub", *folders)
    np.testing.assert_array_equal(lanewise.load(model)(X), X + WEIGHT)


def test_a_link_through_the_hub_cache_to_elsewhere_is_refused(path, tmp_path):
    with pytest.raises(ModelError, match="outside the model's folder"):
        lanewise.load(hub_snapshot(path, tmp_path / "hub", "blobs/ab", "private"))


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
    ("repository", "kind", "revision"),
    [
        ("owner/repo", "model", None),
        ("owner/repo@v1.0", "model", "v1.0"),
        ("owner/repo@a%2Fb", "model", "a/b"),
        ("owner/repo@refs/convert/onnx", "model", "refs/convert/onnx"),
        ("models/owner/repo", "model", None),
        ("spaces/owner/repo@refs/pr/3", "space", "refs/pr/3"),
        ("datasets/owner/repo", "dataset", None),
    ],
)
def test_the_hub_serves_the_model_and_its_data(path, monkeypatch, repository, kind, revision):
    requests = []

    def hf_hub_download(repo, file, revision, repo_type="model"):
        requests.append((repo, file, repo_type, revision))
        if not file.startswith("onnx/"):
            raise OSError("404")
        return str(path.with_name(file.removeprefix("onnx/")))

    monkeypatch.setattr(require_module("huggingface_hub"), "hf_hub_download", hf_hub_download)
    np.testing.assert_array_equal(lanewise.load(f"hf://{repository}/onnx/net.onnx")(X), X + WEIGHT)
    assert requests == [("owner/repo", f"onnx/{name}", kind, revision) for name in ("net.onnx", "net.data")]
    with pytest.raises(ModelError, match=r"cannot download 'other.onnx' from 'owner/repo'.*404"):
        lanewise.load("hf://owner/repo/other.onnx")


@pytest.mark.parametrize("address", ["hf://net.onnx", "hf://owner/net.onnx", "hf://buckets/owner/b/net.onnx"])
def test_an_address_must_name_a_file_in_a_repository(monkeypatch, address):
    monkeypatch.setattr(require_module("huggingface_hub"), "hf_hub_download", None)
    with pytest.raises(InputError, match="expected hf://owner/repo"):
        lanewise.load(address)


def test_without_the_hub_package_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="pip install -U huggingface_hub"):
        lanewise.load("hf://owner/repo/net.onnx")
