"""How many threads this process can keep busy without slowing itself down."""

import os
import sys
from collections.abc import Collection
from functools import lru_cache
from itertools import product
from pathlib import Path

from lanewise.errors import ignoring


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
    """The limits, in whole cores, of the process's cgroup and of each one above it."""
    top = root / "sys/fs/cgroup"
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            mounts, names = [top], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            # A version 1 mount is named after its controllers, in an order that need not be this line's.
            mounts = [mount for mount in top.glob("*cpu*") if "cpu" in mount.name.split(",")]
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container sees its own cgroup at the top of the mount, so the path itself may not exist.
        group = Path(path.lstrip("/"))
        for mount, level in product(mounts, (group, *group.parents)):
            words = " ".join([_text(mount / level / name) for name in names]).split()
            if len(words) == 2 and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                quotas.append(int(words[0]) // int(words[1]))
    return quotas


def _text(path: Path) -> str:
    with ignoring(OSError):
        return path.read_text(errors="replace")
    return ""
