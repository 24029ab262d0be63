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

# The start of Windows's SYSTEM_CPU_SET_INFORMATION: its size, then the processor's group, its number and that
# of its core in the group, and its class, which is higher for faster cores.
_CPU_SET = struct.Struct("<I8xHBB2xB")
_LITTLE = 0.7  # the slowest kind of core is little if it has under this share of the fastest's capacity


def usable_processors() -> int:
    """The logical ones, big and little: more threads than that could only take turns."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_cores() -> int:
    """The physical ones, without those of a little kind, which would hold up every step."""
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
        """Zero if there is no answer."""
        system, size, this_process = ctypes.windll.kernel32, ctypes.c_uint32(), ctypes.c_void_p(-1)
        system.GetSystemCpuSetInformation(None, 0, ctypes.byref(size), this_process, 0)
        records = ctypes.create_string_buffer(size.value)
        if not system.GetSystemCpuSetInformation(records, size, ctypes.byref(size), this_process, 0):
            return 0
        allowed, present = ctypes.c_size_t(), ctypes.c_size_t()
        system.GetProcessAffinityMask(this_process, ctypes.byref(allowed), ctypes.byref(present))
        return windows_cores(records.raw[: size.value], allowed.value)


def windows_cores(records: bytes, allowed: int) -> int:
    """Those of the first processor group that meet an affinity mask, which is zero if it spans groups."""
    classes, position = {}, 0
    while position < len(records):
        size, group, processor, core, speed = _CPU_SET.unpack_from(records, position)
        if group == 0 and (allowed >> processor & 1 or not allowed):
            classes[core] = speed
        position += size
    return list(classes.values()).count(max(classes.values(), default=0))


def _ask_macos() -> int:
    """Zero if there is no answer. Only recent systems have performance levels, of which 0 is highest."""
    cores, nothing = ctypes.c_int32(), ctypes.c_size_t(0)
    for name in (b"hw.perflevel0.physicalcpu", b"hw.physicalcpu"):
        size = ctypes.c_size_t(ctypes.sizeof(cores))
        if ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(cores), ctypes.byref(size), None, nothing) == 0:
            break
    return cores.value


@lru_cache(8)
def linux_cores(processors: Collection[int], root: Path = Path("/")) -> int:
    """The big physical cores among these logical ones, or as many whole cores as the quota pays for."""
    cpus = root / "sys/devices/system/cpu"
    cores = {_text(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in _big(processors, root)}
    return max(min([len(cores), *_quotas(root)]), 1)


def _big(processors: Collection[int], root: Path) -> Collection[int]:
    """All of them if they are of one kind, as when the process is confined to the little ones."""
    spans = [span.split("-") for span in _text(root / "sys/devices/cpu_core/cpus").strip().split(",") if span]
    if intel := [n for n in processors if any(int(span[0]) <= n <= int(span[-1]) for span in spans)]:
        return intel
    capacities = {
        n: int(_text(root / f"sys/devices/system/cpu/cpu{n}/cpu_capacity") or 0) for n in processors
    }
    least = min(capacities.values(), default=0)
    has_little = 0 < least < _LITTLE * max(capacities.values(), default=0)
    return [n for n in processors if capacities[n] > least] if has_little else processors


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
