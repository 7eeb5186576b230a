"""The CPU features reported to CoreLib, and the intrinsics that they require."""

import pytest

from domicile.compiler import backend, pipeline
from domicile.compiler.backend import Processor
from domicile.compiler.emitter import Tier
from domicile.compiler.ir.printer import Printer
from domicile.corelib.intrinsics import x86
from domicile.engine.registry import load_registrations
from domicile.importer.decoding import decode
from domicile.metadata import schema
from domicile.metadata.opcodes import Op
from domicile.native.symbols import get_method_symbol
from domicile.typesystem.layout import get_layout
from domicile.typesystem.options import CompilationOptions
from domicile.typesystem.system import TypeSystem
from support.harness import run_domicile

LEVELS = ["x86-64", "x86-64-v2", "x86-64-v3"]


def create_type_system(system, processor):
    paths = system.default_context.paths
    return TypeSystem(paths, paths, CompilationOptions(tuple(sorted(processor.supported_features))))


@pytest.fixture(scope="module")
def intrinsic_uses(system):
    """A mapping from each CoreLib method token to the intrinsics that it calls in the classes of `x86.FEATURES`."""
    corelib = system.corelib
    reported = {method.token: method for name in x86.FEATURES for method in system.get_core_type(name).methods}
    uses_by_token = {}
    for token in corelib.tables[schema.MethodDefRow].tokens:
        method = corelib.resolve_method(token)
        if method.body and not method.owner.core_name.startswith(x86.NAMESPACE):
            called = [
                reported.get(instruction.operand)
                for instruction in decode(method.body.code)
                if instruction.op is Op.CALL
            ]
            if instructions := {instruction.name for instruction in called if instruction} - {"get_IsSupported"}:
                uses_by_token[token] = instructions
    return uses_by_token


def test_implemented_instructions_match_corelib_usage(intrinsic_uses):
    assert set().union(*intrinsic_uses.values()) == set(x86.INSTRUCTIONS)


@pytest.mark.parametrize("level", LEVELS)
def test_intrinsic_callers_compile_for_each_cpu_level(system, intrinsic_uses, level):
    load_registrations()
    processor = Processor(level, "")
    system = create_type_system(system, processor)
    methods = [method for method in map(system.corelib.resolve_method, intrinsic_uses) if not method.is_open]
    assert len(methods) > 20
    for method in methods:
        compilation = pipeline.compile_to_ir(system, get_method_symbol(method).name, Tier.BASELINE)
        backend.compile_to_object(
            Printer(compilation.module, with_hints=False).format_module(), processor, optimizes=False
        )
        if level == LEVELS[-1]:
            assert not any("throw_platform_not_supported" in name for name in compilation.module.symbols), method


@pytest.mark.parametrize(
    ("processor", "size"),
    [(Processor("x86-64-v2", ""), 16), (Processor("x86-64-v3", ""), 32), (Processor("x86-64-v4", "-avx2"), 16)],
)
def test_vector_width_matches_cpu(system, processor, size):
    system = create_type_system(system, processor)
    assert (
        get_layout(
            system.get_core_type("System.Numerics.Vector`1").instantiate_type(system.get_core_type("System.Byte"))
        ).size
        == size
    )


def test_x86_intrinsics_are_unsupported_outside_corelib(toolchain):
    source = """
        using System.Runtime.Intrinsics.X86;
        try { Sse2.MoveMask(System.Runtime.Intrinsics.Vector128<byte>.Zero); }
        catch (System.PlatformNotSupportedException) { System.Console.Write(Sse2.IsSupported); }
    """
    assert run_domicile("run", toolchain.compile(source)).stdout == "False"
