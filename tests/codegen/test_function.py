"""What is computed once, and where it is placed."""

from lanewise.codegen.function import Function
from lanewise.targets import X86_64


def test_a_pure_instruction_is_written_once_and_any_other_each_time():
    function = Function(X86_64)
    assert function.pure("add i64 1, 2") == function.pure("add i64 1, 2") != function.pure("add i64 1, 3")
    assert function.result("load i64, ptr %p") != function.result("load i64, ptr %p")
    assert len(function.lines) == 1 + 4


def test_a_scope_sees_the_values_around_it_and_keeps_its_own():
    function = Function(X86_64)
    outer = function.pure("outer")
    with function.scope():
        assert function.pure("outer") == outer
        inner = function.pure("inner")
    assert function.pure("inner") != inner  # the scope may never have run


def test_an_invariant_leaves_every_scope_that_has_none_of_its_operands():
    function = Function(X86_64)
    parameter = function.name()
    with function.scope():
        row = function.result("row")
        with function.scope():
            column = function.result("column")
            function.hoisted("of both", row, column)
            function.hoisted("of row", parameter, row)
            function.hoisted("of neither", parameter, "7")
    order = [line.split(" = ")[1] for line in function.lines[1:]]
    assert order == ["of neither", "row", "of row", "column", "of both"]


def test_what_a_finished_loop_left_is_not_used_before_that_loop():
    function = Function(X86_64)
    with function.scope():
        total = function.result("total")
    with function.scope():
        function.effect("second loop")
        function.hoisted("of total", total)
    order = [line.split(" = ")[-1] for line in function.lines[1:]]
    assert order.index("total") < order.index("of total")


def test_an_intrinsic_is_declared_once():
    function = Function(X86_64)
    for value in ("1.0", "2.0"):
        function.result(function.intrinsic("float", "llvm.sqrt.f32", ("float", value)))
    assert function.module("void @f()").count("declare float @llvm.sqrt.f32(float)") == 1
