"""Puts a file's operations in an order in which they can run."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from lanewise.errors import ModelError
from lanewise.importers.rules.operation import Operation


def running_order(
    operations: Sequence[Operation], given: Collection[str], outputs: Sequence[str]
) -> list[Operation]:
    """The operations that `outputs` need, each after its producers, with unread results blanked."""
    producers: dict[str, Operation] = {}
    for operation in operations:
        for name in filter(None, operation.outputs):
            if name in producers or name in given:
                raise ModelError(f"{operation.label}: tensor {name!r} already has a value")
            producers[name] = operation

    order: list[Operation] = []
    # A depth-first walk with its own stack, since a model may be deeper than Python's recursion limit.
    finished: dict[Operation, bool] = {}  # False while an operation is on the path
    read: set[str] = set()
    root = Operation("", "the model's outputs", tuple(outputs), ())
    path = [(root, iter(root.inputs))]
    while path:
        reader, names = path[-1]
        for name in names:
            read.add(name)
            producer = producers.get(name)
            if producer is None:
                if name and name not in given:
                    raise ModelError(f"{reader.label}: nothing produces tensor {name!r}")
            elif producer not in finished:
                finished[producer] = False
                path.append((producer, iter(producer.inputs)))
                break
            elif not finished[producer]:
                raise ModelError(f"{reader.label}: tensor {name!r} is part of a cycle")
        else:
            finished[reader] = True
            order.append(path.pop()[0])
    return [_without_unread_outputs(operation, read) for operation in order[:-1]]


def _without_unread_outputs(operation: Operation, read: set[str]) -> Operation:
    if read.issuperset(operation.outputs):
        return operation
    return replace(operation, outputs=tuple([name if name in read else "" for name in operation.outputs]))
