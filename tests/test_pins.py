"""After a change that is meant to move the pins, `python -m tests.pins` rewrites them."""

from pathlib import Path

import pytest

from tests.pins import MODELS, PINS, pins_of


@pytest.mark.slow
@pytest.mark.parametrize("file", MODELS)
def test_the_compiler_makes_what_it_made_before(shared, file):
    pinned = [line for line in PINS.read_text().splitlines(True) if line.split()[0] == Path(file).stem]
    assert list(pins_of(file)) == pinned
