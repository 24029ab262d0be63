"""The commands on a TFLite LSTM, whose state lanewise does not carry between calls."""

import os

import numpy as np
import pytest

import lanewise
from lanewise.tools.comparing.feeds import sample_feeds
from tests.support.availability import require_module


@pytest.fixture
def lstm(shared):
    return shared / "field/more/dtln_int8_lstm.lite"


def test_several_inputs_need_the_choice(cli, lstm):
    np.savez("a.npz", *sample_feeds(lanewise.load(lstm).inputs, {}).values())
    (alone,) = cli("run", lstm, "a.npz", "--json").json["results"]
    code, out, err = cli("run", lstm, "a.npz", "a.npz", "-o", "out")
    assert (code, out, os.listdir()) == (1, "", ["a.npz"]) and "--state reset" in err
    assert cli("run", lstm, "a.npz", "a.npz", "--state", "reset", "--json").json["results"] == [alone] * 2


def test_an_export_needs_the_choice(cli, lstm):
    command = ("export", lstm, "--target", "sse2", "-o", "out")
    assert "--state reset" in cli(*command).err
    with pytest.raises(lanewise.InputError, match="state must be 'reset'"):
        lanewise.export(lstm, "out", target="sse2", state="keep")
    assert not os.listdir() and cli(*command, "--state", "reset").code == 0


def test_the_reference_starts_from_zero_too(cli, lstm):
    require_module("ai_edge_litert")
    report = cli("verify", lstm, "--json").json
    assert report["match"] and report["reference"].startswith("LiteRT")


def test_a_race_repeats_one_input(cli, lstm):
    engines = cli("bench", lstm, "--compare", "--rounds", 1, "--json").json["engines"]
    assert engines["lanewise"]["failure"] is None and engines["lanewise"]["difference"] < 0.02
