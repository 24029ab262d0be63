"""Models with recurrences, branches, loops and sequences, for the mutation run to damage."""

import numpy as np
from onnx import parser

from tests.importers.tflite import test_calls, test_fourier, test_recurrent
from tests.support.onnx_models import Net, ints, noise


def _recurrent():
    net = Net()
    x, lengths = net.input(noise(3, 2, 4)), np.int32([3, 1])
    options = {"hidden_size": 4, "direction": "bidirectional", "layout": 0, "input_forget": 0}
    x = net.LSTM(x, noise(2, 16, 4), noise(2, 16, 4), noise(2, 32), lengths, noise(2, 2, 4), **options)
    x, fed_lengths = net.Reshape(x, ints(-1, 2, 4)), net.input(lengths)
    net.GRU(x, noise(1, 9, 4), noise(1, 9, 3), None, fed_lengths, hidden_size=3, linear_before_reset=1)
    return net


def _control_flow():
    net = Net()
    x = net.input(noise(4, 3))
    rows = net.SplitToSequence(x, ints(1, 3), axis=0)
    rows = net.SequenceInsert(rows, net.SequenceAt(rows, np.int64(0)), np.int64(1))
    joined = net.ConcatFromSequence(rows, axis=0, new_axis=0)
    body = parser.parse_graph(f"""b (int64 i, bool c, a) => (bool c, e, float[3] row) {{
        e = Add (a, {x})
        row = Gather <axis = 0> ({joined}, i)
    }}""")
    total, scanned = net.Loop(np.int64(3), None, x, body=body, outputs=2)
    first = parser.parse_graph(f"t () => (p) {{ p = Softmax <axis = 1> ({scanned}) }}")
    second = parser.parse_graph(f"e () => (q) {{ q = Concat <axis = 0> ({total}, {x}) }}")
    net.If(net.Less(np.float32(0), net.ReduceSum(total)), then_branch=first, else_branch=second)
    return net


def sequence_nets():
    lstm, _ = test_recurrent.lstm(peepholes=True, fusedActivationFunction=4)
    calls = test_calls.composites(), test_calls.branching(), test_calls.looping()
    return [_recurrent(), _control_flow(), *calls, test_fourier.spectrogram((1, 16)), lstm]
