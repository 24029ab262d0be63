"""One LLVM function, written as text: ten times quicker than building it from objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class _Scope(NamedTuple):
    """The body of the function, of a loop or of a branch. Its lines join its parent's when it closes."""

    lines: list[str]
    known: dict[str, str]  # the value of each pure instruction in it


class Function:
    """Does the two optimisations that generators rely on: nothing twice, and invariants out of loops."""

    def __init__(self, word: str) -> None:
        self.word = word  # the type of an index
        self.block = "start"
        self._scopes = [_Scope(["start:"], {})]
        self._homes: dict[str, tuple[int, _Scope]] = {}
        self._declarations: dict[str, None] = {}

    @property
    def lines(self) -> list[str]:
        return self._scopes[-1].lines

    def name(self) -> str:
        name = f"%v{len(self._homes)}"
        self._homes[name] = len(self._scopes) - 1, self._scopes[-1]
        return name

    def _depth(self, ref: str) -> int:
        """Of the scope that a value belongs to. What a finished loop left counts as made here."""
        depth, scope = self._homes.get(ref, (0, self._scopes[0]))
        return depth if depth < len(self._scopes) and self._scopes[depth] is scope else len(self._scopes) - 1

    def label(self) -> str:
        return self.name()[1:]

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def effect(self, instruction: str) -> None:
        self.lines.append(instruction)

    def result(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """An instruction whose result depends on its operands alone."""
        for scope in self._scopes:
            if instruction in scope.known:
                return scope.known[instruction]
        name = self._scopes[-1].known[instruction] = self.result(instruction)
        return name

    def hoisted(self, instruction: str, *operands: str) -> str:
        """A pure instruction that cannot fault, placed in the outermost scope that has all its `operands`."""
        depth = max([self._depth(operand) for operand in operands])
        self._scopes, suspended = self._scopes[: depth + 1], self._scopes[depth + 1 :]
        name = self.pure(instruction)
        self._scopes += suspended
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The branch that enters the scope must be its first line, so that hoisted code comes before it."""
        self._scopes.append(_Scope([], {}))
        yield
        lines = self._scopes.pop().lines
        self.lines.extend(lines)

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    def intrinsic(self, returns: str, name: str, *arguments: tuple[str, str]) -> str:
        """The text of a call; each argument is a type and a value."""
        self.declare(f"{returns} @{name}({', '.join(kind for kind, _ in arguments)})")
        return f"call {returns} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"

    def module(self, signature: str) -> str:
        # Without the last two attributes LLVM splits 512-bit vectors in two.
        attributes = 'nounwind "no-builtins" "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        return "\n".join([*self._declarations, f"define {signature} {attributes} {{", *self.lines, "}\n"])
