"""The modules of one export. The loader fetches the best that its engine can run."""

from dataclasses import replace
from typing import NamedTuple

from lanewise.targets import RELAXED_SIMD, Target


class Variant(NamedTuple):
    suffix: str  # of its file
    is_relaxed: bool
    byte_product: str | None = None  # with which it has a plan of its own

    def planned_for(self, target: Target) -> Target:
        return (
            replace(target, products=(self.byte_product, *target.products)) if self.byte_product else target
        )

    def compiled_for(self, target: Target) -> Target:
        """The same IR serves without relaxed SIMD, as LLVM then splits each fused multiply-add."""
        return replace(
            target, features=tuple([x for x in target.features if self.is_relaxed or x != RELAXED_SIMD])
        )


VARIANTS = Variant("wasm", is_relaxed=False), Variant("relaxed.wasm", is_relaxed=True)
# For quantised models. The relaxed dot product is defined only for inputs of 7 bits. But an engine must
# always treat the eighth in one way, so the loader tries it, and takes one of these if the sum is exact.
BYTE_PRODUCTS = Variant("uint8.wasm", True, "relaxed_udot"), Variant("int8.wasm", True, "relaxed_sdot")
