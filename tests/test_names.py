"""One name, one meaning."""

import ast
from collections import defaultdict
from pathlib import Path

import lanewise

PACKAGE = Path(lanewise.__file__).parent
NAMED_BY_ONNX = "importers/onnx/corrections"  # its evaluator finds an operator by the name of the class


def type_names(path):
    """Of the classes, aliases and type variables that a module defines at its top level."""
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        match statement:
            case ast.ClassDef(name=name):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if name.lstrip("_")[0].isupper() and not name.isupper():
                    yield name


def test_no_type_name_is_defined_twice():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        if path.parent != PACKAGE / NAMED_BY_ONNX:
            for name in type_names(path):
                homes[name.lstrip("_")].append(path.relative_to(PACKAGE).as_posix())
    assert homes["Kernel"] == ["kernels/kernel.py"]
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}
