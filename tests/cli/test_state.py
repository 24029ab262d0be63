"""The commands on models with state."""

import os
from pathlib import Path

import numpy as np
import pytest

import lanewise
from lanewise.tools.comparing.feeds import sample_feeds
from tests.importers.tflite.test_variables import X, accumulate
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
    command = ("export", lstm, "--target", "sse2", "-o", "out")
    assert cli(*command).code == 0 and "model_reset(" in Path("out/model.h").read_text()
    assert (
        cli(*command, "--state", "reset").code == 0 and "model_reset(" not in Path("out/model.h").read_text()
    )
