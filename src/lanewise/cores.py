"""How many threads this process can keep busy without slowing itself down."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def usable_cores() -> int:
    if sys.platform == "linux":
        return linux_cores(frozenset(os.sched_getaffinity(0)))
    else:
        import psutil

        cores: int = psutil.cpu_count(logical=False) or 1
        if sys.platform == "win32":  # psutil does not say which processors of the mask share a core
            cores = min(cores, len(psutil.Process().cpu_affinity()))
        return cores


@lru_cache(8)
def linux_cores(processors: Collection[int], root: Path = Path("/")) -> int:
    """The physical cores among these logical ones, or as many whole cores as the cgroup quota pays for."""
    cpus = root / "sys/devices/system/cpu"
    cores = {_text(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in processors}
    return max(min([len(cores), *_quotas(root)]), 1)


def _quotas(root: Path) -> list[int]:
    """Of the process's cgroup and each above it, in either version. A container mounts its own on top."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents) if {"", "cpu"} & set(controllers.split(",")) else ():
            folder = root / "sys/fs/cgroup" / controllers / level
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            with suppress(ValueError):  # absent, or "max"
                quota, period = map(int, " ".join([_text(folder / name) for name in names]).split())
                quotas += [quota // period] if quota > 0 else []
    return quotas


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
