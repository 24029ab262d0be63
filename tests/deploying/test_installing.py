"""What installing lanewise-runtime gives, and what it does not."""

import shutil
import subprocess

import pytest

import lanewise
from tests.deploying.environments import ROOT, Environment, pip
from tests.exporting.machines import call

pytestmark = pytest.mark.slow

_NEEDS_THE_COMPILER = """
import json, sys
import lanewise
from lanewise import *

model, messages = load_compiled(sys.argv[1]), {}
for name, attempt in {
    "lanewise.load": lambda: load("model.onnx"),
    "lanewise.export": lambda: export("model.onnx", "folder", target="aarch64"),
    "lanewise.compile": lambda: compile("model.onnx", "model.lanewise"),
    "lanewise.from_torch": lambda: from_torch(None),
    "profile": lambda: model.profile({}),
}.items():
    try:
        attempt()
    except LanewiseError as error:
        messages[name] = str(error)
print(json.dumps(messages))
"""


def sources(environment):
    files = [*environment.packages.glob("lanewise/**/*.py"), environment.packages / "lanewise/py.typed"]
    return {path.relative_to(environment.packages): path.read_bytes() for path in files}


def test_it_adds_less_than_a_megabyte_to_numpy(runtime):
    versions = runtime.distributions()
    assert versions.keys() == {"lanewise_runtime", "numpy"}
    assert versions["lanewise_runtime"] == lanewise.__version__
    paths = list(runtime.packages.glob("lanewise*/**/*"))
    assert any(path.suffix == ".pyc" for path in paths)
    assert sum(path.stat().st_size for path in paths) < 1_000_000


def test_it_has_the_licence_and_no_command(runtime):
    (licence,) = runtime.packages.glob("lanewise_runtime-*/**/LICENSE")
    assert licence.read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert not list(runtime.python.parent.glob("lanewise*"))


def test_what_needs_the_compiler_names_the_package(runtime, classifier):
    messages = runtime.run("-c", _NEEDS_THE_COMPILER, classifier)
    assert len(messages) == 5
    for name, message in messages.items():
        assert message.startswith(f"{name} needs the package lanewise, but this is lanewise-runtime")


@pytest.fixture(scope="module")
def git_url(index, tmp_path_factory):
    """Of a repository that holds the working tree, which may not be committed or even be in git."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("src", "runtime"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("LICENSE", "README.md", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        call("git", *command, cwd=folder)
    return f"git+{folder.as_uri()}#subdirectory=runtime"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_installs_from_a_git_url(runtime, git_url, tmp_path, installer):
    environment = Environment(tmp_path / "environment")
    if installer == "pip":
        environment.install("--no-deps", git_url)
    else:
        call("uv", "pip", "install", "--no-cache", "--no-deps", "--python", environment.python, git_url)
    assert environment.distributions() == {"lanewise_runtime": lanewise.__version__}
    assert sources(environment) == sources(runtime)


@pytest.fixture(scope="module")
def wheels(index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT, ROOT / "runtime")
    return sorted(folder.glob("*.whl"))


@pytest.mark.parametrize("order", [1, -1], ids=["lanewise first", "the runtime first"])
def test_both_distributions_together_are_refused(wheels, tmp_path, order):
    environment, (first, second) = Environment(tmp_path), wheels[::order]
    environment.install("--no-deps", "--no-compile", first)
    assert environment.run("-c", "import lanewise; print(1)") == 1
    environment.install("--no-deps", "--no-compile", second)
    with environment.start("-c", "import lanewise", stderr=subprocess.PIPE) as process:
        assert "ImportError: both lanewise and lanewise-runtime are installed" in process.communicate()[1]
