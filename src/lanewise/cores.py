"""How many threads this process can keep busy without slowing itself down."""

import ctypes
import os
import struct
import sys
from collections.abc import Collection
from functools import lru_cache
from itertools import product
from pathlib import Path

from lanewise.errors import ignoring

# Windows's SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask of processors, what they share, and details.
_PROCESSOR_RECORD, _SHARE_A_CORE = struct.Struct("NI2Q"), 0


def usable_cores() -> int:
    if sys.platform == "linux":
        cores = linux_cores(frozenset(os.sched_getaffinity(0)))
    elif sys.platform == "win32":
        cores = _ask_windows()
    elif sys.platform == "darwin":
        cores = _ask_macos()
    else:
        cores = 0
    return cores or os.cpu_count() or 1


if sys.platform == "win32":

    def _ask_windows() -> int:
        """Both calls see only one processor group, which has up to 64. Zero if there is no answer."""
        system, size = ctypes.windll.kernel32, ctypes.c_uint32()
        system.GetLogicalProcessorInformation(None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        if not system.GetLogicalProcessorInformation(records, ctypes.byref(size)):
            return 0
        allowed, present, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        system.GetProcessAffinityMask(this_process, ctypes.byref(allowed), ctypes.byref(present))
        return windows_cores(records.raw[: size.value], allowed.value)


def windows_cores(records: bytes, allowed: int) -> int:
    """The physical cores that meet an affinity mask. A process that spans groups has a mask of zero."""
    cores = [mask for mask, shared, *_ in _PROCESSOR_RECORD.iter_unpack(records) if shared == _SHARE_A_CORE]
    return len([mask for mask in cores if mask & allowed or not allowed])


def _ask_macos() -> int:
    """Zero if there is no answer."""
    cores = ctypes.c_int32()
    size, nothing = ctypes.c_size_t(ctypes.sizeof(cores)), ctypes.c_size_t(0)
    ctypes.CDLL(None).sysctlbyname(b"hw.physicalcpu", ctypes.byref(cores), ctypes.byref(size), None, nothing)
    return cores.value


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
