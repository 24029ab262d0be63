"""A count that the data decides is arithmetic: it needs no new plan, and so no new code."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import lanewise
from lanewise.compiler.templates import Compiler
from tests.importers.agreement import assert_same
from tests.support.onnx_models import Net, floats, ints, noise, runtime_session

CLASSES, BOXES = 6, 40


def head_by_class():
    """As torchvision exports an SSD: each class has a threshold and a top-k of its own."""
    net, found = Net(), []
    boxes, all_scores = net.input(noise(BOXES, 4)), net.input(noise(BOXES, CLASSES))
    for label in range(CLASSES):
        scores = net.Gather(all_scores, np.int64(label), axis=1)
        passes = net.Greater(scores, np.float32(0))
        scores, own = (
            net.GatherND(x, net.Transpose(net.NonZero(passes), perm=[1, 0])) for x in (scores, boxes)
        )
        scores, best = net.TopK(
            scores, net.ReduceMin(net.Concat(ints(9), net.Shape(scores), axis=0)), outputs=2
        )
        labels = net.ConstantOfShape(net.Shape(scores), value=numpy_helper.from_array(ints(label)))
        found.append((net.Gather(own, best), scores, labels))
    boxes, scores, labels = (net.Concat(*parts, axis=0) for parts in zip(*found, strict=True))
    apart = net.Add(
        boxes, net.Unsqueeze(net.Mul(net.Cast(labels, to=TensorProto.FLOAT), floats(99)), ints(1))
    )
    batch = net.Unsqueeze(apart, ints(0)), net.Unsqueeze(scores, ints(0, 1))
    kept = net.Gather(net.NonMaxSuppression(*batch, ints(2**63 - 1), floats(0.2)), ints(2), axis=1)
    kept = net.Slice(net.Squeeze(kept, ints(1)), ints(0), ints(12))
    return net.model(*[net.Gather(x, kept) for x in (boxes, scores, labels)])


@pytest.mark.parametrize(("first", "threads"), [(-9, 1), (0, 2)])
def test_each_part_is_planned_once_for_all_counts(first, threads, monkeypatch):
    planned, compile_part = [], Compiler.template
    monkeypatch.setattr(Compiler, "template", lambda *given: planned.append(1) or compile_part(*given))
    model, rng = head_by_class(), np.random.default_rng(0)
    oracle = runtime_session(model)
    with lanewise.load(model, threads, fallback="error") as loaded:
        for seed, offset in enumerate([first, -9, 9, *[-2] * 10, *rng.choice([-9, -2, 0, 9], (20, CLASSES))]):
            feeds = {
                "x0": noise(BOXES, 4, seed=seed),
                "x1": noise(BOXES, CLASSES, seed=seed) + np.float32(offset),
            }
            assert_same(loaded.run(feeds), oracle(feeds))
    assert len(planned) == 3
