"""The modules of one export. The loader fetches the best that its engine can run."""

from dataclasses import replace
from typing import NamedTuple

from lanewise.targets import RELAXED_SIMD, Target


class ModuleVariant(NamedTuple):
    suffix: str  # of its file
    is_relaxed: bool = True
    byte_product: str | None = None

    def target(self, relaxed: Target) -> Target:
        if not self.is_relaxed:
            features = tuple([feature for feature in relaxed.features if feature != RELAXED_SIMD])
            return replace(relaxed, features=features, fuses_multiply_add=False)
        return (
            replace(relaxed, products=(self.byte_product, *relaxed.products))
            if self.byte_product
            else relaxed
        )


VARIANTS = ModuleVariant("wasm", is_relaxed=False), ModuleVariant("relaxed.wasm")
# For quantised models. The relaxed dot product is defined only for inputs of 7 bits. But an engine must
# always treat the eighth in one way, so the loader tries it, and takes one of these if the sum is exact.
BYTE_PRODUCTS = (
    ModuleVariant("uint8.wasm", byte_product="relaxed_udot"),
    ModuleVariant("int8.wasm", byte_product="relaxed_sdot"),
)
