"""Whole models, exported, linked with the sample program and compared with the peer."""

import itertools
import re

import numpy as np
import pytest
from PIL import Image

import lanewise
from lanewise.importers import read_model
from lanewise.settings import host_target
from lanewise.tools.demo_network import mobilenet_v2
from tests.exporting.machines import build, call, launcher, run_sample
from tests.support.onnx_models import runtime_session
from tests.test_real_models import FLOAT_MODELS, IMAGENET, RAW, feeds_for, path_of, peer

MODELS = ["mobilenet_v2", "yunet_n_320.onnx", "mp_selfie.tflite", "derived_deeplabv3_s2b.tflite"]
EMULATED = [*itertools.product(MODELS, ("aarch64", "armv7")), *itertools.product(MODELS[:3], ["sse2"])]
RUNS = [
    *[(name, "host") for name in MODELS],
    *[pytest.param(*run, marks=pytest.mark.slow) for run in EMULATED],
]


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_export_matches_the_peer_on_one_thread_and_two(name, target, request, tmp_path):
    if name in FLOAT_MODELS:
        model = path_of(request.getfixturevalue("shared"), name)
        oracle, values = peer(model), FLOAT_MODELS[name].values
    else:
        model = mobilenet_v2()
        oracle, values = runtime_session(model), IMAGENET
    source = read_model(model, "error").interface
    feeds = feeds_for(source, values, None, np.random.default_rng(0))
    expected = list(map(oracle(feeds).get, [info.name for info in source.outputs]))
    emulated, target = (False, host_target().name) if target == "host" else (True, target)
    code, _, main = lanewise.export(model, tmp_path, target=target)
    command = [*launcher(target, emulated), build(target, tmp_path / "program", main, code)]
    alone, shared = (run_sample([*command, "-t", n], tmp_path, feeds.values(), expected) for n in "12")
    for found, same, wanted in zip(alone, shared, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-3 * abs(wanted).max() + 1e-6)
        np.testing.assert_array_equal(found, same)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["dotprod", "aarch64", "armv7"])
def test_a_quantised_export_gives_the_hosts_quantised_values(shared, target, tmp_path):
    path = path_of(shared, "mobilenet_v2_int8.tflite")
    with lanewise.load(path) as model, Image.open(shared / "images/cat.png") as photo:
        feeds = feeds_for(model, RAW, None, np.random.default_rng(0), photo)
        (expected,) = model.run(feeds).values()
    code, _, main = lanewise.export(path, tmp_path, target=target)
    command = [*launcher(target, emulated=True), build(target, tmp_path / "program", main, code), "-t", "2"]
    (found,) = run_sample(command, tmp_path, feeds.values(), [expected])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("target", ["avx2", "aarch64"])
def test_mobilenet_is_under_300_kb_beside_its_weights(target, tmp_path):
    code, _, _ = lanewise.export(mobilenet_v2(), tmp_path, target=target)
    symbols = call("llvm-nm", "--print-size", code).decode()
    weights = int(re.search(r"(\w+) r lanewise\.weights", symbols)[1], 16)
    assert weights < 1.01 * sum(len(tensor.raw_data) for tensor in mobilenet_v2().graph.initializer)
    assert code.stat().st_size - weights < 300_000
