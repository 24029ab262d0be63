"""Products with weights that stay in a few bits, and rows of such tables."""

import itertools

from lanewise.graph.node import FLOAT, INT64, UINT8, constant
from lanewise.graph.operators.arithmetic import MatMul
from lanewise.graph.operators.movement import Reshape, Transpose
from lanewise.graph.operators.spatial import Conv
from lanewise.graph.window import POINTWISE
from lanewise.importers.compositions import indexing
from lanewise.importers.compositions.quantisation import QuantParams
from tests.support.graphs import dynamic, graph_of, on_images, tensor, unfixed, weights
from tests.support.weight_only import Blocks


def stored(shape, block, bits=4, zeros="whole"):
    blocks = Blocks(shape, block, bits, zeros)
    params = QuantParams(constant(blocks.scales), constant(blocks.zeros, FLOAT), UINT8)
    return params.in_blocks(constant(blocks.values), block, QuantParams.dequantised)


def product_of(rows, matrix):
    return graph_of(lambda x: MatMul()(x, Transpose((1, 0))(matrix)), tensor(rows, matrix.shape[1]))


def weight_only_products(lanes):
    depth, outputs = 5 * lanes + 3, 4 * lanes + 1
    matrix = stored((outputs, depth), (1, 2 * lanes))
    for rows in (1, 2, 7, 8, 9, 17, 40):  # which share their code
        yield product_of(unfixed(rows), matrix)
    forms = zip((2, 4, 8, 8, 2), itertools.cycle(("float", "none", "whole")), (4, 24, lanes, 999, 64))
    for number, (bits, zeros, size) in enumerate(forms):
        yield product_of(
            1 + 4 * number, stored((lanes + number, depth - number), (1 + number, size), bits, zeros)
        )
    for channels in (3, 2 * lanes + 1):
        filters = Reshape((lanes, channels, 1, 1))(stored((lanes, channels), (1, 8)))
        yield on_images(
            lambda x, w=filters: Conv(POINTWISE)(x, w, weights(lanes)), dynamic(2, channels, 3, 11)
        )


def weight_only_rows(lanes):
    forms = [((1, 16), 4, "whole"), ((1, 99), 2, "none"), ((8, 1), 8, "float"), ((999, 5), 4, "whole")]
    for block, bits, zeros in forms:
        table = stored((120, 2 * lanes + 31), block, bits, zeros)
        yield graph_of(
            lambda i, table=table: indexing.gather(table, 0, i), tensor(2, unfixed(5), dtype=INT64)
        )
