"""One LLVM function, written as text: ten times quicker than building it from objects."""

from collections.abc import Iterator
from contextlib import contextmanager


class Function:
    """Numbers values, tracks the current block, and writes each pure instruction only once."""

    def __init__(self) -> None:
        self.lines: list[str] = ["start:"]
        self.block = "start"
        self._declarations: dict[str, None] = {}
        self._count = 0
        self._scopes: list[dict[str, str]] = [{}]

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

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
        for scope in self._scopes:
            if instruction in scope:
                return scope[instruction]
        name = self._scopes[-1][instruction] = self.result(instruction)
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Values made inside are not reused outside, where they might not have been computed."""
        self._scopes.append({})
        yield
        self._scopes.pop()

    def intrinsic(self, returns: str, name: str, *arguments: tuple[str, str]) -> str:
        """The text of a call; each argument is a type and a value."""
        self._declarations[f"declare {returns} @{name}({', '.join(kind for kind, _ in arguments)})"] = None
        return f"call {returns} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"

    def module(self, signature: str) -> str:
        # Without the last two attributes LLVM splits 512-bit vectors in two.
        attributes = 'nounwind "no-builtins" "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        return "\n".join([*self._declarations, f"define {signature} {attributes} {{", *self.lines, "}\n"])
