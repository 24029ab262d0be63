import pytest

from lanewise import settings
from lanewise.runtime import cpu


@pytest.mark.parametrize(("has_sdot", "best"), [(False, "aarch64"), (True, "dotprod")])
def test_an_aarch64_host_picks_its_best(monkeypatch, request, has_sdot, best):
    monkeypatch.setattr(cpu, "numpy_features", {"SSE2": False, "ASIMD": True, "ASIMDDP": has_sdot})
    monkeypatch.delenv("LANEWISE_TARGET", raising=False)
    settings.usable_targets.cache_clear()
    request.addfinalizer(settings.usable_targets.cache_clear)
    assert settings.host_target().name == best
    monkeypatch.setenv("LANEWISE_TARGET", "aarch64")
    assert settings.host_target().name == "aarch64"
