"""The innermost loop of every product: some pixels by some vectors of output channels, in registers.

A bundle is as many adjacent input channels as the product takes at once. The weights of a last, partial one
are padded with zeros, so its other inputs may be anything that can be read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.products import Product
from lanewise.codegen.values import Index, Pointer, Vector
from lanewise.graph.node import INT32
from lanewise.kernels.kernel import KernelBuilder


class Tap(NamedTuple):
    """A block of input channels under one position of the filter."""

    pixels: Sequence[Pointer]
    weights: Pointer
    channels: Index  # an int unrolls the loop over them


def multiply_accumulate(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap) -> None:
    """sums[vector][pixel] += pixels[pixel][bundle] * weights[bundle][vector], for each bundle of the tap."""
    for part, bundle in bundles(k, product, sums, tap):
        multiply_bundle(k, product, sums, part, bundle)


def bundle_count(channels: Index, product: Product) -> Index:
    return (channels + (product.depth - 1)) // product.depth


def bundles(
    k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap, unroll: int = 1
) -> Iterator[tuple[Tap, int]]:
    """Each bundle, as a part of the tap and a position in it. A loop takes `unroll` bundles a trip.

    The addresses advance, since an index would cost Intel's cores a slot in each product from memory.
    """
    count = bundle_count(tap.channels, product)
    if isinstance(count, int):
        yield from [(tap, bundle) for bundle in range(count)]
        return
    channels = unroll * product.depth
    strides = [channels] * len(tap.pixels) + [len(sums) // len(tap.pixels) * k.lanes * channels]
    for *pixels, weights in k.advancing([*tap.pixels, tap.weights], strides, count // unroll, sums):
        yield from [(Tap(pixels, weights, channels), bundle) for bundle in range(unroll)]


def multiply_bundle(k: KernelBuilder, product: Product, sums: list[Vector], tap: Tap, bundle: int) -> None:
    size, vectors, width = len(tap.pixels), len(sums) // len(tap.pixels), k.lanes * product.depth
    held = min(k.target.registers - len(sums) - 2, vectors) if product.reloads_weights(k.target) else vectors
    row = tap.weights + bundle * vectors * width
    weights = [k.load_run(row + j * width, width, product.weight) for j in range(held)]
    for i in range(size):
        value = broadcast_bundle(k, product, tap, i, bundle)
        for j in range(vectors):
            weight = weights[j] if j < held else k.load(row + j * width, product.weight, width)
            sums[j * size + i] = product.accumulate(k, sums[j * size + i], value, weight)
        if k.target.architecture.is_virtual:  # or LLVM goes vector by vector, with every input alive
            k.pin_in_registers(sums[i::size])
        elif vectors == 1 and not (k.target.multiplies_by_lane or k.target.multiplies_by_memory):
            k.pin_in_registers([value])  # or LLVM moves each sum into this register, a copy a product
    k.pin_in_registers(sums)


def broadcast_bundle(k: KernelBuilder, product: Product, tap: Tap, pixel: int, bundle: int) -> Vector:
    """One bundle of a pixel in every lane. Where a lane can be a factor, one load serves several bundles."""
    dtype = product.input if product.depth == 1 else INT32
    address, count, lane = tap.pixels[pixel] + bundle * product.depth, 1, 0
    if k.target.multiplies_by_lane:
        neighbours = tap.pixels[pixel - pixel % k.lanes :][: k.lanes]
        if (bundle // k.lanes + 1) * k.lanes * product.depth <= tap.channels:
            count, lane = k.lanes, bundle % k.lanes
        elif product.depth > 1 and len(neighbours) != 3 and _are_a_bundle_apart(neighbours, product.depth):
            count, lane = len(neighbours), pixel % k.lanes
    loaded = k.load_run(address + -lane * product.depth, count, dtype)
    return loaded.shuffle([lane] * k.lanes).bitcast(product.input)


def _are_a_bundle_apart(pixels: Sequence[Pointer], depth: int) -> bool:
    first = pixels[0]
    return all(
        p.base.ref == first.base.ref and p.offset == first.offset + i * depth for i, p in enumerate(pixels)
    )
