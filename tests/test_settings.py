import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import lanewise
from lanewise import settings
from lanewise.cores import linux_cores, usable_cores, windows_cores


def test_threads(monkeypatch):
    monkeypatch.setenv("LANEWISE_THREADS", " 3 ")
    assert (settings.thread_count(), settings.thread_count(5)) == (3, 5)
    for text in ("0", "-1", "two", "1.5", "1000"):
        monkeypatch.setenv("LANEWISE_THREADS", text)
        with pytest.raises(lanewise.InputError, match="LANEWISE_THREADS must be a whole number"):
            settings.thread_count()
    with pytest.raises(lanewise.InputError, match="threads must be a whole number"):
        settings.thread_count(np.array([1, 2]))


def test_the_cache_switch(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    for text, folder in (("", tmp_path), ("on", tmp_path), (" OFF ", None)):
        monkeypatch.setenv("LANEWISE_CACHE", text)
        assert settings.cache_folder() == folder
    monkeypatch.setenv("LANEWISE_CACHE", "0")
    with pytest.raises(lanewise.InputError, match="LANEWISE_CACHE must be 'on' or 'off', not '0'"):
        settings.cache_folder()


def test_targets(monkeypatch):
    monkeypatch.setenv("LANEWISE_TARGET", settings.usable_targets()[-1].upper())
    assert settings.host_target().name == settings.usable_targets()[-1]
    for name, problem in (("armv7", "lacks"), ("mmx", "is not a target")):
        monkeypatch.setenv("LANEWISE_TARGET", name)
        with pytest.raises(lanewise.InputError, match=problem):
            settings.host_target()


@pytest.mark.portable
@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="needs an affinity mask")
def test_the_default_follows_affinity(monkeypatch):
    monkeypatch.delenv("LANEWISE_THREADS", raising=False)
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:1])
    try:
        assert settings.thread_count() == 1
    finally:
        process.cpu_affinity(allowed)


@pytest.mark.portable
def test_the_system_gives_its_physical_cores(monkeypatch):
    physical = psutil.cpu_count(logical=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 1000)
    least = 1 if sys.platform == "linux" else physical  # a container may have only some
    assert least <= usable_cores() <= physical


@pytest.mark.parametrize(("allowed", "cores"), [(0xFF, 4), (0b0011, 1), (0b0110, 2), (0, 4)])
def test_windows_counts_the_cores_that_meet_the_mask(allowed, cores):
    core, cache, package = 0, 2, 3
    records = [(0b11 << 2 * n, shared) for n in range(4) for shared in (core, cache)] + [(0xFF, package)]
    assert windows_cores(b"".join(struct.pack("<QI20x", *record) for record in records), allowed) == cores


@pytest.mark.parametrize(("system", "answer", "cores"), [("darwin", 6, 6), ("darwin", 0, 12), ("aix", 6, 12)])
def test_other_systems_fall_back_on_logical_cores(monkeypatch, system, answer, cores):
    def sysctlbyname(name, value, size, *new):
        assert (name, size._obj.value) == (b"hw.physicalcpu", 4)
        value._obj.value = answer

    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
        patch.setattr(os, "cpu_count", lambda: 12)
        patch.setattr(sys, "platform", system)
        found = usable_cores()
    assert found == cores


_PAIRS = {
    f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)
}


def _unified(path, **quotas):
    folders = {"top": "", "pod": "pod/", "box": "pod/box/"}
    files = {f"sys/fs/cgroup/{folders[level]}cpu.max": f"{quota} 100000\n" for level, quota in quotas.items()}
    return files | {"proc/self/cgroup": f"0::{path}\n"}


def _legacy(quota, controllers="cpu,cpuacct", mount="cpu,cpuacct"):
    return {
        "proc/self/cgroup": f"5:memory:/docker/1\n4:{controllers}:/docker/1\n",
        f"sys/fs/cgroup/{mount}/cpu.cfs_quota_us": f"{quota}\n",
        f"sys/fs/cgroup/{mount}/cpu.cfs_period_us": "100000\n",
    }


@pytest.mark.parametrize(
    ("processors", "files", "cores"),
    [
        (range(8), {}, 8),
        (range(8), _PAIRS, 4),
        ((0, 4, 5), _PAIRS, 2),
        (range(8), _unified("/", top="max"), 8),
        (range(8), _unified("/", top=50_000), 1),
        (range(8), _unified("/pod/box", pod=250_000, box=600_000), 2),
        (range(8), _PAIRS | _unified("/pod/box", box=600_000), 4),
        (range(8), _legacy(300_000), 3),
        (range(8), _legacy(300_000, mount="cpuacct,cpu"), 3),
        (range(8), _legacy(300_000, controllers="cpuacct,cpu"), 3),
        (range(8), _legacy(300_000, mount="cpu"), 3),
        (range(8), _legacy(-1), 8),
    ],
)
def test_the_default_follows_physical_cores_and_the_quota(tmp_path, processors, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert linux_cores(processors, tmp_path) == cores
