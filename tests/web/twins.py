"""Runs the plans that multiply bytes on any engine: plain IR stands in for the relaxed dot product."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from lanewise.codegen.products import PRODUCTS
from lanewise.exporting.web import files, variants
from lanewise.targets import TARGETS

BYTE_PRODUCTS = [variant.byte_product for variant in variants.BYTE_PRODUCTS]


@contextmanager
def only_plan(product):
    """Exports meanwhile have no modules but the usual two, with this byte product if it is not None."""
    target = TARGETS["wasm"]
    twins = {name: replace(PRODUCTS[name], instructions={}) for name in BYTE_PRODUCTS}
    with (
        mock.patch.dict(PRODUCTS, twins),
        mock.patch.dict(TARGETS, wasm=variants.ModuleVariant("", byte_product=product).target(target)),
        mock.patch.object(files, "BYTE_PRODUCTS", ()),
    ):
        yield TARGETS["wasm"]
