"""Control flow and integer arithmetic for generated functions."""

from collections.abc import Callable, Iterator, Mapping, MutableSequence, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from lanewise.codegen.function import Function
from lanewise.codegen.values import Flag, Index, Pointer, Scalar, Value, choose, least, ref_of
from lanewise.targets import Target

Carried = MutableSequence[Any]  # values that a loop or branch rebinds in place


class Builder:
    """Writes one function. Its loops are Python loops whose body runs once, to write the code."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.function = Function(target.architecture)
        self.word = self.function.word
        self._parameters: list[Value] = []

    def integer_parameter(self) -> Scalar:
        value = Scalar(self.function, self.word, self.function.name())
        self._parameters.append(value)
        return value

    def pointer_parameter(self, element: str | None = None) -> Pointer:
        self._parameters.append(Value(self.function, "ptr", self.function.name()))
        return Pointer(self._parameters[-1], element or self.word)

    def finish(self, symbol: str, result: Scalar | None = None) -> str:
        """The LLVM module that holds the function."""
        self.function.effect("ret void" if result is None else f"ret {result}")
        returns = "void" if result is None else result.type
        return self.function.module(f"{returns} @{symbol}({', '.join(map(str, self._parameters))})")

    def scalar(self, index: Index) -> Scalar:
        return index if isinstance(index, Scalar) else Scalar(self.function, self.word, ref_of(index))

    def select(self, flag: Flag, yes: Index, no: Index) -> Scalar:
        return self.scalar(choose(flag, yes, no))

    def select_pointer(self, flag: Flag, yes: Pointer, no: Pointer) -> Pointer:
        ref = self.function.pure(f"select {flag}, {yes.address()}, {no.address()}, !unpredictable !{{}}")
        return Pointer(yes.base.named(ref), yes.element)

    def min(self, a: Index, b: Index) -> Index:
        return least(a, b)

    def max(self, a: Index, b: Index) -> Index:
        return choose(a > b, a, b)

    def load_integer(self, pointer: Pointer) -> Scalar:
        """From memory that does not change while the function runs."""
        ref = self.function.pure(f"load {pointer.element}, {pointer.address()}, !invariant.load !{{}}")
        return Scalar(self.function, pointer.element, ref)

    def load_pointer(self, pointer: Pointer, element: str) -> Pointer:
        ref = self.function.result(f"load ptr, {pointer.address()}")
        return Pointer(Value(self.function, "ptr", ref), element)

    def call(self, code: Pointer, *arguments: Index | Pointer) -> None:
        listed = [a.address() if isinstance(a, Pointer) else self.scalar(a) for a in arguments]
        self.function.effect(f"call void {code.address().ref}({', '.join(map(str, listed))})")

    def range(
        self, start: Index, stop: Index, step: Index = 1, carry: Carried | None = None, nonempty: bool = False
    ) -> Iterator[Index]:
        """Counts upwards. `nonempty` promises at least one pass, which saves a test."""
        if isinstance(start, int) and isinstance(stop, int):
            if isinstance(step, int) and stop - start <= step:
                yield from range(start, stop, step)
                return
            nonempty = start < stop
        carry = [] if carry is None else carry
        with nullcontext() if nonempty else self.when(self.scalar(start) < stop, carry):
            state = [self.scalar(start), *carry]
            with self.repeat(state) as again:
                carry[:] = state[1:]
                index = self._hidden(state[0])
                yield index
                state[:] = [index + step, *carry]
                again.append(state[0] < stop)
            carry[:] = state[1:]

    def advancing(
        self, pointers: Sequence[Pointer], steps: Sequence[int], passes: Index, carry: Carried
    ) -> Iterator[list[Pointer]]:
        """A loop of at least one pass that moves each pointer by its step, in one register for each base."""
        keys = [(p.base.ref, p.element, step) for p, step in zip(pointers, steps, strict=True)]
        bases = {key: pointer.base for key, pointer in zip(keys, pointers, strict=True)}
        state: Carried = [self.scalar(passes), *bases.values(), *carry]
        with self.repeat(state) as again:
            left, *moving = [self._hidden(value) for value in state[: 1 + len(bases)]]
            bases, carry[:] = dict(zip(bases, moving, strict=True)), state[1 + len(bases) :]
            yield [Pointer(bases[key], p.element, p.offset) for key, p in zip(keys, pointers, strict=True)]
            moved = [Pointer(base, element, step).address() for (_, element, step), base in bases.items()]
            state[:] = [left - 1, *moved, *carry]
            again.append(state[0].differs(0))
        carry[:] = state[1 + len(bases) :]

    def _hidden(self, counter: Any) -> Any:
        """From LLVM's strength reduction, which would take 85% of the compile time."""
        return counter.named(self.function.result(f"freeze {counter}"))

    @contextmanager
    def repeat(self, carry: Carried) -> Iterator[list[Flag]]:
        """A do-while loop. The body appends the condition for another pass."""
        function, before, initial = self.function, self.function.block, list(carry)
        head, after = function.label(), function.label()
        again: list[Flag] = []
        with function.scope():
            function.effect(f"br label %{head}")
            function.begin(head)
            carry[:] = merged = [value.named(function.name()) for value in initial]
            yield again
            function.lines.insert(2, self._phis(merged, (initial, before), (carry, function.block)))
        function.effect(f"br {again[0]}, label %{head}, label %{after}")
        function.begin(after)

    @contextmanager
    def as_long_as(self, condition: Callable[[], Flag], carry: Carried) -> Iterator[None]:
        """A while loop, whose condition reads the values in `carry`."""
        with self.when(condition(), carry), self.repeat(carry) as again:
            yield
            again.append(condition())

    @contextmanager
    def when(self, flag: Flag, carry: Carried | None = None) -> Iterator[None]:
        """An `if` in the generated code. Where the body is skipped, `carry` keeps its values."""
        carry = [] if carry is None else carry
        function, before, skipped = self.function, self.function.block, list(carry)
        body, after = function.label(), function.label()
        with function.scope():
            function.effect(f"br {flag}, label %{body}, label %{after}")
            function.begin(body)
            yield
        merged = [value.named(function.name()) for value in skipped]
        phis = self._phis(merged, (skipped, before), (carry, function.block))
        function.effect(f"br label %{after}")
        function.begin(after)
        function.effect(phis)
        carry[:] = merged

    def switch(self, value: Scalar, cases: Mapping[int, Callable[[], None]]) -> None:
        """Each function writes the code for its number. Any other number does nothing."""
        function = self.function
        labels, after = {number: function.label() for number in cases}, function.label()
        listed = " ".join([f"{value.type} {int(number)}, label %{label}" for number, label in labels.items()])
        with function.scope():
            function.effect(f"switch {value}, label %{after} [{listed}]")
            for number, write in cases.items():
                with function.scope():
                    function.begin(labels[number])
                    write()
                    function.effect(f"br label %{after}")
        function.begin(after)

    @staticmethod
    def _phis(merged: Sequence[Value], *edges: tuple[Sequence[Value], str]) -> str:
        return "\n".join(
            f"{value.ref} = phi {value.type} "
            + ", ".join(f"[{values[i].ref}, %{block}]" for values, block in edges)
            for i, value in enumerate(merged)
        )
