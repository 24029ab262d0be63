import numpy as np
import pytest

import lanewise
from lanewise.api import plans as plan_cache
from tests.support.onnx_models import Net, noise


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], plan_cache.plan_in_passes
    monkeypatch.setattr(plan_cache, "plan_in_passes", lambda *arguments: made.append(1) or plan(*arguments))
    return made


def test_a_shape_in_constant_use_is_never_planned_again(dynamic, x, plans):
    model = lanewise.load(dynamic)
    for height in range(1, 41):
        model(x)
        model(x[:, :, :height])
    assert len(plans) == 41
    model(x[:, :, :1])
    assert len(plans) == 42


def test_plans_with_weights_of_their_own_are_bounded_in_bytes(plans, monkeypatch):
    monkeypatch.setattr(plan_cache, "_KEPT_BYTES", 40_000)
    net, x = Net(), noise(1, 64, 2, 2)
    net.Conv(net.input(x), net.input(noise(64, 64, 1, 1)))
    model = lanewise.load(net.model())
    for seed, planned in [(0, 1), (1, 2), (2, 3), (3, 4), (1, 4), (0, 5)]:
        weights = noise(64, 64, 1, 1, seed=seed)
        expected = np.einsum("oi,nihw->nohw", weights[..., 0, 0], x)
        np.testing.assert_allclose(model(x, weights), expected, atol=1e-4)
        assert len(plans) == planned
