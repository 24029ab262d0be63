"""The ways to make a program's imports give lanewise. Each needs a process of its own."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import lanewise
from tests.litert.test_handing_over import refused
from tests.onnxruntime.test_handing_over import REFUSED, parsed
from tests.support.availability import require_module
from tests.support.small_models import two_layers

USES_OURS = """
import onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
assert onnxruntime.__name__ == "lanewise.onnxruntime" and state.get_device() == "CPU"
try:
    InferenceSession("absent.onnx")
except NoSuchFile:
    print("caught")
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def printed_by(code, *arguments):
    result = python("-c", code, *arguments)
    assert not result.returncode, result.stderr
    return result.stdout.split()


def test_the_sys_modules_line():
    line = 'import sys, lanewise.onnxruntime as ort; sys.modules["onnxruntime"] = ort'
    assert printed_by(line + USES_OURS) == ["caught"]


def test_a_script_runs_as_it_would_by_itself(tmp_path):
    (tmp_path / "neighbour.py").write_text(USES_OURS)
    script = tmp_path / "script.py"
    script.write_text("import sys, neighbour\nprint(__name__, *sys.argv)\nsys.exit(7)")
    result = python("-m", "lanewise.onnxruntime", script, "--help", "--", "-x")
    assert (result.stdout.split(), result.returncode) == (
        ["caught", "__main__", str(script), "--help", "--", "-x"],
        7,
    )
    assert "there is no file" in python("-m", "lanewise.onnxruntime", tmp_path / "absent.py").stderr


WITH_WORKERS = """
import multiprocessing, sys

def engine():
    from {module} import {name}
    return {name}.__module__

if __name__ == "__main__":
    {install}
    for method in sorted(set(multiprocessing.get_all_start_methods()) - {{"fork"}}):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(engine))
    print(sys.path[0])
"""


@pytest.mark.parametrize(
    ("launcher", "install", "module", "name"),
    [
        (["-m", "lanewise.onnxruntime"], "import onnxruntime", "onnxruntime", "InferenceSession"),
        (
            [],
            "import lanewise.litert; lanewise.litert.install()",
            "ai_edge_litert.interpreter",
            "Interpreter",
        ),
        (
            [],
            "import lanewise.litert; lanewise.litert.install()",
            "tflite_runtime.interpreter",
            "Interpreter",
        ),
    ],
    ids=["onnxruntime", "ai_edge_litert", "tflite_runtime"],
)
def test_spawned_workers_get_ours_too(tmp_path, launcher, install, module, name):
    (script := tmp_path / "script.py").write_text(
        WITH_WORKERS.format(install=install, module=module, name=name)
    )
    result = python(*launcher, script, timeout=60)
    assert not result.stderr
    *engines, first_folder = result.stdout.splitlines()
    assert {engine.partition(".")[0] for engine in engines} == {"lanewise"} and first_folder == str(tmp_path)


def test_a_library_that_is_not_installed_seems_to_be():
    code = """
import importlib.metadata, importlib.util, lanewise.litert
lanewise.litert.install()
lanewise.litert.install()
import tflite_runtime.interpreter as old
from ai_edge_litert import interpreter
from ai_edge_litert.interpreter import Interpreter
assert old.Interpreter is interpreter.Interpreter is Interpreter is lanewise.litert.Interpreter
assert importlib.util.find_spec("tflite_runtime")
assert importlib.metadata.version("tflite-runtime") == lanewise.litert.__version__
from ai_edge_litert import schema_py_generated
print(schema_py_generated.__name__, importlib.metadata.version("ai-edge-litert"))
"""
    real = require_module("ai_edge_litert")
    assert printed_by(code) == ["ai_edge_litert.schema_py_generated", real.__version__]


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "import onnxruntime"])
def test_the_real_tools_still_work(tmp_path, before):
    require_module("onnx_ir")
    code = f"""
import sys, warnings, numpy, lanewise.onnxruntime
{before}
with warnings.catch_warnings(record=True) as warned:
    lanewise.onnxruntime.install()
assert len(warned) == {bool(before)}
from onnxruntime import quantization
import onnxruntime.tools.onnx_model_utils, onnxruntime.transformers.float16, onnxruntime.backend
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
assert quantization is sys.modules["onnxruntime.quantization"]

feeds = {{"x": numpy.random.default_rng(0).random((1, 3, 16, 16), "float32")}}
class Reader(quantization.CalibrationDataReader):
    left = [feeds]
    def get_next(self):
        return self.left.pop() if self.left else None
quantization.quantize_static(*sys.argv[1:], Reader())
exact, rounded = [onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in sys.argv[1:]]
assert 0 < abs(exact - rounded).max() < 0.05 * abs(exact).max()
"""
    assert printed_by(code + USES_OURS, two_layers(tmp_path / "net.onnx"), tmp_path / "int8.onnx") == [
        "caught"
    ]


@pytest.mark.parametrize(
    ("package", "alias", "submodule"),
    [
        ("onnxruntime", "onnxruntime", "capi"),
        ("litert", "ai_edge_litert", "interpreter"),
        ("litert", "tflite_runtime", "interpreter"),
    ],
)
def test_threads_of_a_worker_may_import_at_once(package, alias, submodule):
    code = f"""
import sys, threading, time
sys.path.insert(0, sys.argv[1])
threading.Thread(target=__import__, args=["{alias}"]).start()
while "lanewise" not in sys.modules:
    time.sleep(0.001)
import {alias} as package, {alias}.{submodule} as submodule
print(package.__name__, submodule.__name__)
"""
    folder = Path(lanewise.__file__).parent / package / "names_for_workers"
    assert printed_by(code, folder) == [f"lanewise.{package}", f"lanewise.{package}.{submodule}"]


@pytest.mark.parametrize("alias", ["onnxruntime", "ai_edge_litert", "tflite_runtime"])
def test_a_thread_that_took_the_workers_module_before_it_ran_can_use_it(alias):
    (file,) = Path(lanewise.__file__).parent.glob(f"*/names_for_workers/{alias}.py")
    code = f"""
import importlib.util, sys
spec = importlib.util.spec_from_file_location("{alias}", sys.argv[1])
taken = sys.modules["{alias}"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(taken)
print(taken.__version__ == sys.modules["{alias}"].__version__)
"""
    assert printed_by(code, file) == ["True"]


HANDS_OVER = """
import multiprocessing, sys, warnings, numpy

def hand_over(folder):
    import ai_edge_litert.interpreter, onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    with warnings.catch_warnings(record=True) as warned:
        session = onnxruntime.InferenceSession(f"{{folder}}/net.onnx")
        interpreter = ai_edge_litert.interpreter.Interpreter(f"{{folder}}/net.tflite")
        y = interpreter.get_signature_runner()(x=numpy.float32([[-2, 0.5, 2]]))["y"]
    assert y.tolist() == [[0, 2, 3]]
    assert session.run(None, {{"x": numpy.eye(2, dtype="float32") / 2}})[0].tolist() == [[5, 4], [3, 6]]
    try:
        session.run(None, {{"x": numpy.eye(2)}})
    except InvalidArgument:
        import onnxruntime.capi.onnxruntime_pybind11_state as state, ai_edge_litert.interpreter as module
        assert state.InferenceSession is type(session) and module.Interpreter is type(interpreter)
        print(type(session).__module__, type(interpreter).__module__, len(warned), flush=True)

if __name__ == "__main__":
    import lanewise.litert, lanewise.onnxruntime
    {start}
    hand_over(sys.argv[1])
"""
INSTALL = "lanewise.litert.install(); lanewise.onnxruntime.install()"
STARTS = {
    "install": INSTALL,
    "after the real ones": f"import ai_edge_litert.interpreter, onnxruntime; {INSTALL}",
    "the sys.modules line": 'lanewise.litert.install(); sys.modules["onnxruntime"] = lanewise.onnxruntime',
    "the command": "lanewise.litert.install()",
    "a spawned worker": f"{INSTALL}; "
    "worker = multiprocessing.get_context('spawn').Process(target=hand_over, args=sys.argv[1:]); "
    "worker.start(); worker.join(); sys.exit(worker.exitcode)",
}


@pytest.mark.slow
@pytest.mark.parametrize("start", STARTS)
def test_the_real_engines_are_found_though_ours_have_their_names(tmp_path, start):
    onnx.save(parsed(REFUSED), tmp_path / "net.onnx")
    (tmp_path / "net.tflite").write_bytes(refused().model())
    (script := tmp_path / "script.py").write_text(HANDS_OVER.format(start=STARTS[start]))
    result = python(*["-m", "lanewise.onnxruntime"] * (start == "the command"), script, tmp_path, timeout=120)
    assert not result.returncode, result.stderr
    assert result.stdout.split() == ["lanewise.onnxruntime.session", "lanewise.litert.interpreter", "2"]
