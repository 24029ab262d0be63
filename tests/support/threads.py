"""Small tests on a small machine would otherwise never meet the cuts, or the workers, of a large one."""

from contextlib import contextmanager
from unittest import mock

from lanewise.runtime import pool
from lanewise.scheduling import cuts, sweep_cuts
from lanewise.tuning import step_costs

PROCESSORS = 4
_FREE = dict.fromkeys(("CALL", "_LEAST_SHARED", "_BARRIER", "_BARRIER_PER_THREAD", "_TASK", "_FAR_BYTE"), 0)


def with_processors(count=PROCESSORS):
    return mock.patch.object(pool, "usable_processors", lambda: count)


@contextmanager
def sharing_eagerly():
    """Plans that are made meanwhile share out every step, however small."""
    with (
        mock.patch.multiple(step_costs, _WORTH_WAKING=1, **_FREE),
        mock.patch("lanewise.scheduling.fusion.cuts", cuts.cuts.__wrapped__),
        mock.patch.object(sweep_cuts, "_cheapest", sweep_cuts._cheapest.__wrapped__),
    ):
        yield
