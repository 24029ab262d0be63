"""A kernel's code and its record follow one declaration, and a record that does not is refused."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import pytest

from lanewise.kernels.arguments import Address, Word, read
from lanewise.kernels.kernel import Kernel


class Strided(NamedTuple, Generic[Word]):
    address: Address[Word]
    stride: Word


class SumArguments(NamedTuple, Generic[Word]):
    count: Word
    terms: tuple[Strided[Word], ...]
    last: Word


class Lookalike(NamedTuple):
    count: int
    terms: tuple
    last: int


@dataclass(frozen=True)
class Sum(Kernel):
    Arguments = SumArguments
    label = "sum"

    def lengths(self):
        return {"terms": 2}

    def emit(self, k, own):
        raise NotImplementedError


TERMS = Strided(Address("first", 2), 3), Strided(Address("second", 4), 5)
RIGHT = SumArguments(count=1, terms=TERMS, last=6)


def test_a_kernel_reads_the_words_in_the_order_in_which_they_were_written():
    record = Sum().encode(RIGHT)
    assert record == [1, ("first", 2), 3, ("second", 4), 5, 6]
    words = iter([1, "first", 2, 3, "second", 4, 5, 6])
    assert read(SumArguments, {"terms": 2}, words.__next__) == RIGHT


WRONG = {
    "nothing": (),
    "twice": (RIGHT, RIGHT),
    "another type": (Lookalike(*RIGHT),),
    "a term too few": (RIGHT._replace(terms=TERMS[:1]),),
    "a term too many": (RIGHT._replace(terms=TERMS + TERMS[:1]),),
    "a number for an address": (RIGHT._replace(terms=(TERMS[0], Strided(0, 5))),),
    "an address for a number": (RIGHT._replace(count=Address("third", 0)),),
    "both swapped": (RIGHT._replace(terms=(TERMS[0], Strided(5, Address("second", 4)))),),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_record_is_refused(fault):
    with pytest.raises(TypeError, match="sum takes"):
        Sum().encode(*WRONG[fault])
