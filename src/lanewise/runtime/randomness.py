"""What a loaded model's random operators start from. The driver counts the draws, and kernels do the rest."""

import os
import weakref

import numpy as np

from lanewise.forking import after_fork


class RandomGenerator:
    """`numbers` are the seed and the count, as `Base.GENERATOR` in executable/frame.py describes them."""

    def __init__(self, seed: int | None = None) -> None:
        self.numbers = np.zeros(2, np.uint64)
        if seed is None:
            self.seed_anew()
            _unseeded.add(self)
        else:
            self.numbers[0] = seed % 2**64

    def seed_anew(self) -> None:
        self.numbers[0] = int.from_bytes(os.urandom(8))


def _seed_all_anew() -> None:
    """Or else forked processes would draw alike."""
    for generator in _unseeded:
        generator.seed_anew()


_unseeded: "weakref.WeakSet[RandomGenerator]" = weakref.WeakSet()
after_fork(_seed_all_anew)
