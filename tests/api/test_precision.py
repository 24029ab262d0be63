"""The `precision` option, through every door that compiles a model."""

import pickle

import numpy as np
import pytest

import lanewise
import lanewise.backend
import lanewise.onnxruntime
from lanewise import ops
from lanewise.api.pickling import pickle_arguments
from lanewise.compiler.code import symbol_for
from lanewise.driver.walker import Walk
from lanewise.settings import host_target
from tests.support.onnx_models import Net, filters, noise

pytestmark = pytest.mark.usefixtures("scaling_host")

X, WEIGHTS = noise(1, 128, 6, 6), filters(128, 128, 1, 1)
_NET = Net()
_NET.Conv(_NET.input(X), WEIGHTS)
MODEL = _NET.model()
EXACT = np.einsum("oi,nihw->nohw", WEIGHTS[:, :, 0, 0].astype(float), X)

DOORS = {
    "load": lambda **options: lanewise.load(MODEL, **options)(X),
    "backend": lambda **options: lanewise.backend.run_model(MODEL, [X], **options)[0],
    "onnxruntime": lambda **options: lanewise.onnxruntime.InferenceSession(
        MODEL.SerializeToString(), **options
    ).run(None, _NET.feeds)[0],
}


def precision_of(result):
    error = np.linalg.norm(result - EXACT) / np.linalg.norm(EXACT)
    assert error < 5e-4
    return "fast" if error > 1e-5 else "float32"


@pytest.mark.parametrize("door", DOORS)
def test_the_argument_beats_the_environment(door, monkeypatch):
    """Each call but the first two finds both precisions in the cache."""
    run = DOORS[door]
    assert (precision_of(run()), precision_of(run(precision="fast"))) == ("float32", "fast")
    monkeypatch.setenv("LANEWISE_PRECISION", " Fast ")
    assert (precision_of(run()), precision_of(run(precision="float32"))) == ("fast", "float32")


@pytest.mark.parametrize(
    "value", ["half", "", "FAST", 16, True, np.float32, ["fast"], np.array(["fast"] * 2)]
)
def test_a_bad_value_is_refused(value, tmp_path):
    for call in (
        *DOORS.values(),
        lambda **options: lanewise.export(MODEL, tmp_path, target="avx2", **options),
    ):
        with pytest.raises(lanewise.InputError, match="precision must be 'float32' or 'fast', not"):
            call(precision=value)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("LANEWISE_PRECISION", "half")
    with pytest.raises(lanewise.InputError, match="LANEWISE_PRECISION must be"):
        lanewise.load(MODEL)


@pytest.mark.parametrize("variable", ["fast", "half"])
def test_ops_stay_in_float32(variable, monkeypatch):
    monkeypatch.setenv("LANEWISE_PRECISION", variable)
    assert precision_of(ops.conv2d(X, WEIGHTS, layout="NCHW")) == "float32"


@pytest.mark.parametrize("here, there", [("fast", "float32"), ("float32", "fast")])
def test_it_travels_in_a_pickle(here, there, monkeypatch):
    monkeypatch.setenv("LANEWISE_PRECISION", here)
    pickled = pickle.dumps(lanewise.load(MODEL))
    monkeypatch.setenv("LANEWISE_PRECISION", there)
    assert precision_of(pickle.loads(pickled)(X)) == here


def test_a_pickle_without_it_follows_the_environment(monkeypatch):
    _, files, options, _ = pickle_arguments(lanewise.load(MODEL, precision="fast")._loaded())
    del options["precision"]
    assert precision_of(lanewise._unpickle(1, files, options)(X)) == "float32"
    monkeypatch.setenv("LANEWISE_PRECISION", "fast")
    assert precision_of(lanewise._unpickle(1, files, options)(X)) == "fast"


def test_both_precisions_share_their_kernels():
    assert symbol_for(Walk(), host_target("fast")) == symbol_for(Walk(), host_target())


@pytest.mark.parametrize("target, changes", [("avx2", True), ("aarch64", False)])
def test_an_export_changes_only_where_it_gains(target, changes, tmp_path):
    float32, fast = (
        lanewise.export(MODEL, tmp_path / precision, target=target, threads=1, precision=precision)[0]
        for precision in ("float32", "fast")
    )
    assert (float32.read_bytes() != fast.read_bytes()) == changes
