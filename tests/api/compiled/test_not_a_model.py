"""A compiled file is code. Whatever expects a model refuses one by any name, and passes it to no one."""

import os
import threading

import onnxruntime
import pytest

import lanewise
import lanewise.onnxruntime
from lanewise import InputError, ModelError
from lanewise.litert.interpreter import Interpreter
from tests.support.availability import require, require_module

pytestmark = pytest.mark.usefixtures("nothing_runs")

REFUSAL = r"is a compiled lanewise file, which holds machine code.*lanewise\.load_compiled"


def interpreter(source):
    return Interpreter(**{"model_content" if isinstance(source, bytes) else "model_path": source})


DOORS = {
    "load": (lambda source: lanewise.load(source), ModelError),
    "compile": (lambda source: lanewise.compile(source, "out"), ModelError),
    "export": (lambda source: lanewise.export(source, "out", target="sse2"), ModelError),
    "onnxruntime": (lanewise.onnxruntime.InferenceSession, lanewise.onnxruntime.errors.InvalidGraph),
    "litert": (interpreter, ValueError),
}


@pytest.fixture(autouse=True)
def _no_peers(monkeypatch, tmp_path):
    def handed_over(*arguments, **keywords):
        pytest.fail("the file went to another engine")

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", handed_over)
    monkeypatch.setattr(require_module("ai_edge_litert.interpreter").Interpreter, "__init__", handed_over)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def requests(monkeypatch, tmp_path, small_file):
    """To a hub at which every file is a compiled one."""
    names = []

    def hf_hub_download(repo, file, **options):
        names.append(file)
        (tmp_path / file).write_bytes(small_file)
        return str(tmp_path / file)

    monkeypatch.setattr(require_module("huggingface_hub"), "hf_hub_download", hf_hub_download)
    return names


@pytest.mark.parametrize("door", DOORS)
def test_by_any_name_as_bytes_and_from_the_hub(door, tmp_path, small_file, requests):
    (attempt, raised), names = DOORS[door], ["net.lanewise", "net.onnx", "net.tflite", "net"]
    for name in names:
        (tmp_path / name).write_bytes(small_file)
    for source in [*names, tmp_path / "net", small_file, *[f"hf://owner/repo/{name}" for name in names]]:
        with pytest.raises(raised, match=REFUSAL):
            attempt(source)
    assert set(requests) == set(names) == set(os.listdir())


def test_as_a_buffer_and_through_a_pipe(tmp_path, small_file):
    require(hasattr(os, "mkfifo"), "needs named pipes")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[small_file], daemon=True).start()
    for source in (pipe, bytearray(small_file), memoryview(small_file)):
        with pytest.raises(ModelError, match=REFUSAL):
            lanewise.load(source)


def test_load_compiled_fetches_nothing(requests):
    with pytest.raises(InputError, match="never run from a hub address"):
        lanewise.load_compiled("hf://owner/repo/net.lanewise")
    assert not requests
