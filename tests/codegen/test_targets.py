import llvmlite.binding as llvm
import pytest

from lanewise import settings


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin24.1.0"])
def test_an_aarch64_host_picks_neon(monkeypatch, request, triple):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.delenv("LANEWISE_TARGET", raising=False)
    settings.usable_targets.cache_clear()
    request.addfinalizer(settings.usable_targets.cache_clear)
    assert settings.host_target().name == "aarch64"
