"""The host's kernel cases, compiled to WebAssembly and run under Node."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lanewise.codegen.linking import EntryBuilder
from lanewise.codegen.llvm import linked_object
from lanewise.exporting.web.module import UNUSED_MEMORY, WasmObject
from lanewise.exporting.web.variants import VARIANTS
from lanewise.targets import TARGETS, WEB
from tests.exporting.sweeping import check_family
from tests.kernels.cases import FAMILIES
from tests.kernels.integer_cases import integer_convolution
from tests.scheduling.chains import TINY_CACHE, LongestChains, banded_chains
from tests.web.twins import BYTE_PRODUCTS, only_plan

pytestmark = pytest.mark.slow

WASM, PLAIN = TARGETS["wasm"], VARIANTS[0]
_SWEEP = """
    const { sweep } = await import(script);
    return { data: new Uint8Array(sweep(code.data, stream.data, firstFree)), shape: [-1] };
"""


def walk(node, target, modules, request):
    k, exports = EntryBuilder(target), {"walk": "walk", "table": "table"}
    modules = [UNUSED_MEMORY, *modules, k.finish("table", k.number(k.data("kernels")))]
    linked = WasmObject(linked_object(modules, exports, target, target.architecture.triples[WEB]), exports)
    code, stream = (np.frombuffer(x, np.uint8) for x in (linked.module({}, "")[0], request))
    script = Path(__file__).with_name("sweep.mjs").as_uri()
    return node.evaluate(_SWEEP, script=script, code=code, stream=stream, firstFree=linked.data_end).tobytes()


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_kernels_match_their_numpy_meaning(node, family):
    check_family(family, WASM, partial(walk, node, WASM))


def test_chains_in_bands_match_their_numpy_meaning_without_relaxed_simd(node):
    target = PLAIN.target(replace(WASM, cache_bytes=TINY_CACHE))
    check_family(banded_chains, target, partial(walk, node, target), LongestChains())


@pytest.mark.parametrize("product", BYTE_PRODUCTS)
def test_the_twins_of_the_byte_products_match_their_numpy_meaning(node, product):
    with only_plan(product) as target:
        check_family(integer_convolution, target, partial(walk, node, target))
