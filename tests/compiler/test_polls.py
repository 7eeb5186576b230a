"""Inlining must keep an abortable poll in each recursive cycle.

A host can abort a stack overflow only at such a poll.
"""

import pytest

from domicile.compiler import pipeline
from domicile.compiler.emitter import Tier
from domicile.engine.registry import load_registrations
from domicile.metadata.assembly import AssemblyFile
from domicile.native.symbols import get_method_symbol
from domicile.typesystem.system import TypeSystem

# Like the framework's methods, an async method's step starts with a poll that cannot abort.
STEPS = """
using System;
using System.Runtime.CompilerServices;
public abstract class Step : IAsyncStateMachine
{
    public int Count;
    public abstract void MoveNext();
    public void SetStateMachine(IAsyncStateMachine machine) { }
    protected void Again() => ((Step)Next).MoveNext();
    protected void Twice() { Again(); Again(); }
    protected void Add() => Count += Count >= 0 ? 1 : throw new OverflowException();
    public object Next;
}
public class Recursing : Step { public override void MoveNext() => Twice(); }
public class Counting : Step { public override void MoveNext() => Add(); }
"""


@pytest.mark.parametrize(("name", "count"), [("Recursing", 1), ("Counting", 0)])
def test_inlined_method_polls_only_if_it_may_recurse(system, toolchain, name, count):
    load_registrations()
    context = TypeSystem(system.default_context.paths, system.default_context.framework).default_context
    library = toolchain.compile_library(STEPS)
    module = context.add_assembly(AssemblyFile(library.read_bytes(), library.name))
    step = get_method_symbol(module.find_type("", name).get_method("MoveNext"))
    compilation = pipeline.compile_to_ir(module.system, step.name, Tier.OPTIMIZED)
    assert compilation.inlined_bytes > len(module.find_type("", name).get_method("MoveNext").body.code)
    code = [
        instruction
        for block in compilation.module.functions[0].get_reachable_blocks()
        for instruction in block.instructions
    ]
    assert sum(instruction.op == "poll" and instruction.detail.may_abort for instruction in code) == count
