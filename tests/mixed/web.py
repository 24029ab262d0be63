"""A case exported to WebAssembly, and run under Node."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import lanewise
from lanewise.exporting.web import derivations, encodings, expansion, weights
from lanewise.targets import TARGETS
from tests.support.guarded import assert_same_bits
from tests.web.node import Node, NodeError
from tests.web.twins import BYTE_PRODUCTS, only_plan

_node = cache(Node)  # it ends with this process, at the end of its input


@contextmanager
def web_export(contents, folder, rng, threads, **options):
    """Gives a function from feeds to outputs, which asserts that more threads give the bits of one."""
    with ExitStack() as patches:
        if rng.random() < 0.7:  # these weights are too small to be worth expanding
            patches.enter_context(mock.patch.object(weights, "_PIECE_BYTES", -(1 << 30)))
            patches.enter_context(mock.patch.object(derivations, "_SMALL", 0))
            patches.enter_context(mock.patch.object(encodings, "_LEAST_SAVING", 0))
            patches.enter_context(mock.patch.object(expansion, "_PART_BYTES", rng.choice((1 << 10, 1 << 30))))
        cache_bytes = rng.choice((TARGETS["wasm"].cache_bytes, 1 << 10))
        patches.enter_context(
            mock.patch.dict(TARGETS, wasm=replace(TARGETS["wasm"], cache_bytes=cache_bytes))
        )
        patches.enter_context(only_plan(rng.choice((None, *BYTE_PRODUCTS))))
        lanewise.export(contents, folder, target="wasm", threads=max(threads, 2), **options)
    settings = {"relaxed": rng.random() < 0.7, "seed": 0}
    with _node().load(folder, **settings) as alone, _node().load(folder, threads=2, **settings) as shared:
        streams = alone.stream(), shared.stream()

        def run(feeds):
            try:
                outputs = streams[0].run(feeds)
            except NodeError as error:
                assert "\n    at " not in str(error), error  # a trap, or a fault of the loader
                raise
            assert_same_bits(streams[1].run(feeds).values(), outputs.values())
            return [outputs[info["name"]] for info in alone.outputs]

        yield run
