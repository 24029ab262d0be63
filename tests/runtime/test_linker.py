import ctypes

import numpy as np
import pytest

import lanewise
from lanewise.codegen.llvm import object_code
from lanewise.compiler import code
from lanewise.runtime import linker
from lanewise.settings import host_target

_READS_A_TABLE = """
@table = internal {kind} [3 x i64] [i64 10, i64 20, i64 30]
define i64 @{name}(i64 %i) nounwind {{
  %place = getelementptr i64, ptr @table, i64 %i
  %value = load volatile i64, ptr %place
  {store}
  ret i64 %value
}}
"""


@pytest.mark.parametrize(("kind", "store"), [("constant", ""), ("global", "store i64 7, ptr %place")])
def test_data_is_relocated_and_may_be_written(kind, store):
    name = f"reads_{kind}"
    compiled = object_code(_READS_A_TABLE.format(kind=kind, name=name, store=store), host_target())
    address = linker.link({name: compiled}, host_target())[name]
    read = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)
    assert [read(2), read(1), read(1)] == [30, 20, 7 if store else 20]


def test_llvm_links_the_same_model(fixed, x, monkeypatch):
    expected = lanewise.load(fixed, 1)(x)
    monkeypatch.setattr(code, "link", linker.link_by_llvm)
    for _ in range(2):  # threads that race link the same code twice
        monkeypatch.setattr(code, "_addresses", {})
        np.testing.assert_array_equal(lanewise.load(fixed, 1)(x), expected)
