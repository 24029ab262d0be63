"""The commands on models with state."""

import os
from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise.tools.comparing.engines import Job
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.comparing.references import reference
from tests.importers.tflite.test_variables import X, accumulate
from tests.support.availability import require_module
from tests.support.tflite_models import LiteNet

_STREAMING = ("dtln_int8_lstm", "microwakeword_okay_nabu", "tflite_stream_variables")


def summing(folder):
    """Adds its input to a total, which starts as X."""
    net = LiteNet()
    x = net.input(X)
    net.initialise(total=X)
    (path := folder / "sum.tflite").write_bytes(net.model(accumulate(net, net.handle("total"), x)))
    return path


@pytest.fixture
def lstm(shared):
    return shared / "field/more/dtln_int8_lstm.lite"


def test_several_inputs_need_the_choice(cli, lstm):
    np.savez("a.npz", *sample_feeds(lanewise.load(lstm).inputs, {}).values())
    (alone,) = cli("run", lstm, "a.npz", "--json").json["results"]
    code, out, err = cli("run", lstm, "a.npz", "a.npz", "-o", "out")
    assert (
        (code, out, os.listdir()) == (1, "", ["a.npz"]) and "--state reset" in err and "--state stream" in err
    )
    assert cli("run", lstm, "a.npz", "a.npz", "--state", "reset", "--json").json["results"] == [alone] * 2


def test_a_stream_takes_the_inputs_in_order_and_ends_at_a_bad_one(cli, tmp_path):
    os.mkdir("parts")
    for number in (1, 2, 3):
        np.save(f"parts/{number}.npy", X * number)
    command = ("run", summing(tmp_path), "--state", "stream")
    assert cli(*command, "parts/3.npy", "parts/1.npy", "-o", "listed.npy").code == 0
    np.testing.assert_allclose([np.load(f"listed/{n}.npy") for n in (3, 1)], [4 * X, 5 * X], 1e-6)

    np.save("parts/4.npy", X[:2]), np.save("parts/5.npy", X)
    assert cli(*command, "parts", "-o", "out.npy").code == 1
    assert sorted(name for name in os.listdir("out") if name[0] != ".") == ["1.npy", "2.npy", "3.npy"]
    np.testing.assert_allclose(np.load("out/3.npy"), 7 * X, 1e-6)

    np.save("parts/10.npy", X)
    assert "10.npy would run before 2.npy" in cli(*command, "parts").err


def test_an_export_carries_the_state_unless_it_is_reset(cli, lstm):
    with pytest.raises(lanewise.InputError, match="state must be 'reset'"):
        lanewise.export(lstm, "out", target="sse2", state="keep")
    assert not os.listdir()
    for options, has_state in (((), True), (("--state", "reset"), False)):
        assert cli("export", lstm, "--target", "sse2", "-o", "out", *options).code == 0
        assert ("model_reset(" in Path("out/model.h").read_text()) == has_state


@pytest.mark.parametrize("name", _STREAMING)
def test_the_reference_starts_afresh_too(cli, shared, name):
    require_module("ai_edge_litert")
    report = cli("verify", shared / f"field/more/{name}.lite", "--json").json
    assert report["match"] and report["reference"].startswith("LiteRT")


def test_the_reference_resets_resource_variables(tmp_path):
    require_module("ai_edge_litert")
    job = Job(summing(tmp_path), {"t0": X}, (), threads=1, has_state=True)
    with reference(job, print) as (_, run):
        np.testing.assert_array_equal([run({"t0": X}) for _ in range(2)], [[2 * X]] * 2)


def test_a_race_repeats_one_input(cli, lstm):
    engines = cli("bench", lstm, "--compare", "--rounds", 1, "--json").json["engines"]
    assert engines["lanewise"]["failure"] is None and engines["lanewise"]["difference"] < 0.02
