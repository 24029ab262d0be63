"""The list of files in runtime/pyproject.toml, against what a compiled model imports."""

import json
import re
import sys
import tomllib
from pathlib import Path

from onnx.parser import parse_model

import lanewise
from tests.deploying.environments import ROOT
from tests.exporting.machines import call

_MODEL = '<ir_version: 8, opset_import: ["": 17]> relu (float[4] x) => (float[4] y) { y = Relu(x) }'
_PROGRAM = """
import json, pickle, sys
import lanewise, numpy
from lanewise import InputError, LanewiseError, Limits, Model, ModelError, Stream, UnsupportedError
model = pickle.loads(pickle.dumps(lanewise.load_compiled(sys.argv[1])))
model(numpy.ones(4, "float32"))
print(json.dumps([x.__file__ for name, x in sys.modules.items() if name.split(".")[0] == "lanewise"]))
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))


def test_the_runtime_has_exactly_the_files_that_a_compiled_model_imports(tmp_path):
    path = lanewise.compile(parse_model(_MODEL), tmp_path / "relu.lanewise", threads=1)
    files = json.loads(call(sys.executable, "-c", _PROGRAM, path))
    names = [Path(file).relative_to(Path(lanewise.__file__).parents[1]).as_posix() for file in files]
    listed = project(ROOT / "runtime")["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert listed == {f"../src/{name}": name for name in [*names, "lanewise/py.typed"]}


def test_both_distributions_ask_for_the_same_python_and_numpy():
    whole, runtime = project(ROOT)["project"], project(ROOT / "runtime")["project"]
    assert runtime["dependencies"] == [name for name in whole["dependencies"] if name.startswith("numpy")]
    assert (runtime["requires-python"], runtime["license"]) == (whole["requires-python"], whole["license"])


def test_the_import_contract_forbids_every_other_dependency():
    whole = project(ROOT)
    contracts = whole["tool"]["importlinter"]["contracts"]
    (contract,) = [x for x in contracts if x.get("source_modules") == ["lanewise.api.compiled"]]
    names = {re.match(r"\w+", name)[0].replace("pillow", "PIL") for name in whole["project"]["dependencies"]}
    assert names - set(contract["forbidden_modules"]) == {"numpy"}
