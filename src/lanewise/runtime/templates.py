"""The templates of a program's subgraphs, which all its frames share, and which may grow in number."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from lanewise.executable.assembler import Assembly
from lanewise.executable.frame import ChoiceField, FrameField, SiteField
from lanewise.executable.model import Template
from lanewise.forking import lock_of
from lanewise.graph.node import Array
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.linked_code import load_code
from lanewise.runtime.memory import address_of

_KEPT_TEMPLATES, _KEPT_BYTES = 64, 32 << 20  # for each subgraph


class LoadedTemplate:
    """A template with its code in memory. `address` is that of its `ChoiceField` record."""

    def __init__(self, template: Template) -> None:
        addresses = load_code(template.code)
        self.template, self.serve = template, addresses[template.serve] if template.serve else 0
        self.kernels = np.array([addresses[symbol] for symbol in template.kernels], np.intp)
        self._constants = np.array([*map(address_of, template.constants)], np.intp)
        self._record = record = np.zeros(len(ChoiceField), np.intp)
        record[ChoiceField.TEMPLATE] = address_of(template.words)
        record[ChoiceField.EVALUATE] = addresses[template.evaluate] if template.evaluate else 0
        record[ChoiceField.KERNELS] = address_of(self.kernels)
        record[ChoiceField.CONSTANTS] = address_of(self._constants)
        self.address = address_of(record)


class CallSite:
    """The templates of one subgraph as a frame has them. It keeps alive all that the frame points to."""

    def __init__(self, record: Array, templates: tuple[LoadedTemplate, ...]) -> None:
        self._record, self._by_address = record, {loaded.address: loaded for loaded in templates}
        self._choices = np.array(list(self._by_address), np.intp)
        self.room = np.empty(max([loaded.template.room_words for loaded in templates], default=0), np.int64)

    def publish(self) -> None:
        """The count comes last, so the record is sound wherever Ctrl-C strikes."""
        record = self._record
        record[SiteField.CHOICES], record[SiteField.ROOM] = address_of(self._choices), address_of(self.room)
        record[SiteField.COUNT] = len(self._choices)

    @property
    def last_used(self) -> LoadedTemplate:
        return self._by_address[self._choices.item(0)]

    @property
    def by_last_use(self) -> list[LoadedTemplate]:
        return [self._by_address[address] for address in self._choices.data]


class HostedFrame(CallFrame):
    """One whose templates can be replaced between two instructions."""

    def __init__(self, assembly: Assembly, instructions: Array, walk: int, generator: int) -> None:
        super().__init__(np.zeros(assembly.frame_words, np.intp))
        self.words[FrameField.INSTRUCTIONS], self.words[FrameField.WALK] = address_of(instructions), walk
        self.words[FrameField.GENERATOR] = generator
        self._site_offsets = assembly.sites
        self.sites: dict[int, CallSite] = {}

    def install(self, subgraph: int, templates: tuple[LoadedTemplate, ...]) -> None:
        record = self.memory[self._site_offsets[subgraph] :][: len(SiteField)]
        record[:] = 0
        site = self.sites[subgraph] = CallSite(record, templates)
        site.publish()


class Templates:
    def __init__(self, templates: Iterable[Template]) -> None:
        self._by_subgraph: dict[int, tuple[LoadedTemplate, ...]] = {}  # a new tuple whenever one is added
        self.threads, self.serve = 1, 0  # the most that any needs, and the workers' loop
        for template in templates:
            self._add(template, ())

    def of(self, subgraph: int) -> tuple[LoadedTemplate, ...]:
        return self._by_subgraph.get(subgraph, ())

    def extend(
        self, subgraph: int, tried: Sequence[LoadedTemplate], compile_one: Callable[[], Template]
    ) -> bool:
        """Compiles one more template, unless another call has added one that is not among the `tried`.

        Returns whether it did. `tried` is in order of last use.
        """
        with lock_of(self):
            if is_needed := set(tried).issuperset(self.of(subgraph)):
                self._add(compile_one(), tried)
            return is_needed

    def _add(self, template: Template, by_last_use: Sequence[LoadedTemplate]) -> None:
        loaded, present = LoadedTemplate(template), self.of(template.subgraph)
        older = [x for x in dict.fromkeys([*by_last_use, *present]) if x in present]
        self.serve = self.serve or loaded.serve
        self.threads = max(self.threads, template.threads)
        self._by_subgraph[template.subgraph] = loaded, *older[: _fitting(template, older)]


def _fitting(newest: Template, older: Sequence[LoadedTemplate]) -> int:
    """How many older templates to keep. Each costs its words, and constants that no newer one shares.

    There is always room for two more packings of the weights, so that a large model keeps a few too.
    """
    counted = set(map(id, newest.constants))
    room = max(_KEPT_BYTES, 2 * sum([array.nbytes for array in newest.constants]))
    for count, template in enumerate([loaded.template for loaded in older]):
        own = {id(array): array.nbytes for array in template.constants if id(array) not in counted}
        counted.update(own)
        room -= template.words.nbytes + sum(own.values())
        if room < 0 or count + 1 == _KEPT_TEMPLATES:
            return count
    return len(older)
