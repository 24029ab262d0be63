"""Frames of odd sizes and strides, between protected pages, against OpenCV and Pillow."""

import itertools
import random

import numpy as np
import pytest

from lanewise.api.frames import checked_frame
from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler
from lanewise.graph.node import Graph, Input
from lanewise.importers import read_model
from lanewise.program.ends import Ends
from lanewise.program.known import KnownTensor
from lanewise.runtime.executor import Executor
from tests.support.frames import FITS, SOURCES, picture_of, random_frame, random_settings
from tests.support.guarded import EVERY_TARGET, FLOAT_TARGETS, GuardedMemory, guarded, on_host
from tests.support.onnx_models import parsed
from tests.support.threads import sharing_eagerly

SIDES = (1, 2, 3, 5, 7, 15, 16, 17, 31, 33, 64, 101, 243)


def _check(rng, target, frames, **given):
    """OpenCV's levels must be met exactly, and Pillow's within one. One plan must serve all the frames."""
    channels, is_planar, threads = rng.choice((3, 3, 1, 4)), rng.random() < 0.5, rng.choice((1, 3))
    width, height = size = tuple(rng.choices((2, 5, 9, 16, 23, 37), k=2))
    shape = (1, channels, height, width) if is_planar else (1, height, width, channels)
    kind, dtype = rng.choice((("float", np.float32), ("uint8", np.uint8)))
    settings = random_settings(rng, channels, mean=0, std=1, **given)
    model = parsed(f"({kind}{list(shape)} x) => ({kind}{list(shape)} y) {{ y = Identity (x) }}")
    source, compiled = read_model(model, "error", ends=Ends(settings)), None
    declared = source.interface.shapes_of(source.definition.program.inputs)
    for at_end in rng.choices((True, True, False), k=frames):
        frame = random_frame(rng, settings.source, *rng.choices(SIDES, k=2), at_end)
        print(settings, shape, kind, frame.shape, frame.strides)
        arrays = checked_frame(settings, frame, None)
        assert np.shares_memory(arrays[0], frame)
        if compiled is None:
            known = [KnownTensor.declared(x.shape, x.dtype, y) for x, y in zip(arrays, declared, strict=True)]
            with sharing_eagerly():
                compiled = compile_model(source.definition, known, Compiler(target, threads)).model
        call = Executor(compiled, declared, workspaces=GuardedMemory(at_end)).prepared((frame.shape, ()))
        call.expecting(outputs := [guarded(shape, dtype, at_end)])
        ((found,),) = call.run(arrays, outputs)
        found = found.transpose(1, 2, 0) if is_planar else found
        np.testing.assert_allclose(found, picture_of(frame, settings, channels, size), 0, settings.antialias)


@pytest.mark.parametrize("name", EVERY_TARGET)
@pytest.mark.parametrize("source", SOURCES)
def test_each_source(source, name):
    rng = random.Random(source + name)
    for antialias in (False, True):
        _check(rng, on_host(name), 8, source=source, antialias=antialias)


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_each_source_with_each_fit(source):
    rng = random.Random(source)
    for fit, antialias, _ in itertools.product(FITS, (False, True), range(4)):
        _check(rng, on_host(rng.choice(FLOAT_TARGETS)), 25, source=source, fit=fit, antialias=antialias)


@pytest.mark.parametrize("source", SOURCES)
def test_the_numpy_meaning(source):
    rng = random.Random(source)
    model = parsed("(float[1,3,9,14] x) => (float[1,3,9,14] y) { y = Identity (x) }")
    for fit, antialias in itertools.product(FITS, (False, True)):
        settings = random_settings(rng, 3, source=source, fit=fit, antialias=antialias, mean=0, std=1)
        frame = random_frame(rng, source, *rng.choices(SIDES, k=2))
        arrays = checked_frame(settings, frame.copy(), None)
        (trace,) = read_model(model, "error", ends=Ends(settings)).definition.subgraphs
        inputs = tuple([Input("x", x.shape, x.dtype)() for x in arrays])
        ((found,),) = Graph(inputs, tuple(trace(inputs))).evaluate(*arrays)
        np.testing.assert_allclose(
            found.transpose(1, 2, 0), picture_of(frame, settings, 3, (14, 9)), 0, antialias
        )
