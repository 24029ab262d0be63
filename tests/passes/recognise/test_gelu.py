import numpy as np
import pytest

from lanewise.graph.traversal import computed_nodes
from lanewise.passes import optimise
from tests.importers.agreement import assert_matches_onnx_runtime
from tests.support.meaning import traced_graph
from tests.support.onnx_models import Net, noise

F = np.float32


def gate(net, x, divisor=2**0.5):
    return net.Add(net.Erf(net.Div(x, F(divisor))), F(1))


SPELLINGS = {
    "operator": lambda net, x: net.Gelu(x),
    "halved last": lambda net, x: net.Mul(net.Mul(x, gate(net, x)), F(0.5)),
    "halved first": lambda net, x: net.Mul(net.Mul(F(0.5), x), gate(net, x)),
    "halved gate": lambda net, x: net.Mul(
        x, net.Mul(net.Add(F(1), net.Erf(net.Mul(x, F(0.5**0.5)))), F(0.5))
    ),
}
LOOK_ALIKES = {
    "another width": lambda net, x: net.Mul(net.Mul(x, gate(net, x, 1.414)), F(0.5)),
    "another height": lambda net, x: net.Mul(net.Mul(x, gate(net, x)), F(0.6)),
    "another tensor's gate": lambda net, x: net.Mul(net.Mul(x, gate(net, net.Neg(x))), F(0.5)),
}


@pytest.mark.parametrize("name", SPELLINGS | LOOK_ALIKES)
def test_between_linear_layers(name):
    net = Net(20)
    hidden = net.MatMul(net.input(noise(1, 30, 8)), noise(8, 20))
    net.MatMul((SPELLINGS | LOOK_ALIKES)[name](net, hidden), noise(20, 4))
    assert_matches_onnx_runtime(net)
    operators = repr(computed_nodes(optimise(traced_graph(net.model(), net.feeds))))
    assert ("gelu" in operators) == (name in SPELLINGS)
