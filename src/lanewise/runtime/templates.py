"""The templates of a program's subgraphs, which all its frames share."""

from collections.abc import Callable, Iterable, Sequence

from lanewise.executable.model import Template
from lanewise.forking import lock_of
from lanewise.runtime.frames import LoadedTemplate

_KEPT_TEMPLATES, _KEPT_BYTES = 64, 32 << 20  # for each subgraph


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
        self.serve = self.serve or loaded.serve  # first, as other threads read the two without the lock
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
