"""What an open `Model` does with a caller's arrays, whether it came from a model or from a compiled file."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lanewise.api.feeds import checked_feeds
from lanewise.api.state import SingleCall
from lanewise.errors import InputError
from lanewise.graph.node import Array
from lanewise.program.interface import Interface, computed_type
from lanewise.runtime.calls import Calls, PreparedCall
from lanewise.runtime.watching import Watcher
from lanewise.targets import Target

NO_OPTIONAL: frozenset[str] = frozenset()  # inputs


class OpenModel:
    def __init__(
        self, interface: Interface, target: Target, threads: int, state: Literal["reset"] | None
    ) -> None:
        self.interface, self.target, self.threads = interface, target, threads
        self._last_call: PreparedCall | None = None  # that had no optional input or conversion
        self.initial_state = tuple([np.require(x.initial, requirements=["C", "A"]) for x in interface.state])
        self.single_call = SingleCall() if self.initial_state and state is None else None
        self.input_names = tuple([info.name for info in interface.given_inputs])
        self.output_names = [info.name for info in interface.outputs]
        self.numbered_outputs = list(enumerate(self.output_names))
        ends = interface.inputs + interface.outputs
        self._is_plain = not interface.frame and not any(
            computed_type(info.dtype) != info.dtype or info.dtype.hasobject for info in ends
        )

    @abstractmethod
    def executor(self, optional: frozenset[str], arrays: Sequence[Array]) -> Calls:
        """For a call on these arrays, which feeds these optional inputs."""

    @abstractmethod
    def contents(self) -> tuple[dict[str | None, bytes], dict[str, Any]]:
        """The files and the options from which it can be opened again. See `pickling.py`."""

    def run(self, feeds: Any, watcher: Watcher | None = None) -> dict[str, Array]:
        """Runs from the initial state. A call like the last skips the full checks, as they are slow."""
        results, last_call = None, self._last_call
        if last_call and type(feeds) is dict and len(feeds) == len(self.input_names) and not watcher:
            results = last_call.run([*map(feeds.get, self.input_names), *self.initial_state])
        results = results or self.check_and_run(feeds, self.initial_state, watcher)[0]
        outputs: dict[str, Array] = {}
        for position, name in self.numbered_outputs:  # twice as quick as dict(zip(...))
            outputs[name] = results[position]
        return outputs

    def call(self, arrays: tuple[Any, ...]) -> Any:
        """`run`, by position. It gives one array, or a tuple of several."""
        last_call = self._last_call if len(arrays) == len(self.input_names) else None
        if not (results := last_call and last_call.run(arrays + self.initial_state)):
            results = self.check_and_run(self.named(arrays), self.initial_state)[0]
        return results[0] if (count := len(self.output_names)) == 1 else tuple(results[:count])

    def named(self, arrays: Sequence[Any]) -> dict[str, Any]:
        if len(arrays) != len(names := self.input_names):
            raise InputError(f"the model takes {len(names)} arrays {names}, not {len(arrays)}")
        return dict(zip(names, arrays, strict=True))

    def check_and_run(
        self, feeds: Any, state: Sequence[Array], watcher: Watcher | None = None
    ) -> tuple[list[Array], PreparedCall | None]:
        """The outputs and then the next state; and the call, if it can be repeated with no conversion."""
        given, interface = checked_feeds(self.interface, feeds), self.interface
        arrays = [given[name] for name in interface.declared if name in given] + list(state)
        optional = NO_OPTIONAL
        if len(given) > len(interface.inputs):
            optional = frozenset(given.keys() - {info.name for info in interface.inputs})
        executor = self.executor(optional, arrays)
        if self._is_plain and not optional:
            call = self._last_call = executor.prepared(tuple([array.shape for array in arrays]))
            if results := call.run(arrays, None, None, watcher):
                return results, call
        results = executor.run(arrays, watcher)
        converted = [
            y.astype(info.dtype, copy=False) for y, info in zip(results, interface.outputs, strict=False)
        ]
        return converted + results[len(converted) :], None
