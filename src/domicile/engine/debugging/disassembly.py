"""Annotated disassembly of a method's optimised machine code."""

import re

from domicile.compiler import backend, pipeline
from domicile.compiler.emitter import Tier
from domicile.compiler.ir.printer import Printer
from domicile.engine.registry import load_registrations
from domicile.native.symbols import (
    STUB_KINDS,
    SymbolKind,
    get_method_symbol,
    get_symbol_key,
    get_symbol_kind,
)
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.modules import Module
from domicile.typesystem.system import TypeSystem

_IGNORED_LINE = re.compile(
    r"\s*(\.(text|section|file|loc|cfi_\w+|hidden|globl|type|size|p2align|Ltmp\d+|Lfunc_\w+)\b|#|$)"
)
_NAMED_BY_KEY = (
    SymbolKind.TYPE,
    SymbolKind.METHOD_HANDLE,
    SymbolKind.STATICS,
    SymbolKind.THREAD_STATICS,
    SymbolKind.INITIALIZER,
)


def disassemble_method(module: Module, token: int) -> list[str]:
    """Return the assembly lines of the method `token` of `module`, in AT&T syntax for this processor. No code is
    run.
    """
    load_registrations()
    method = module.resolve_method(token)
    if method.is_open:
        return ["It is generic: each instantiation has machine code of its own."]
    if method.is_abstract:
        return []
    compilation = pipeline.compile_to_ir(module.system, get_method_symbol(method).name, Tier.OPTIMIZED)
    dumps: list[str] = []
    text = Printer(compilation.module, with_hints=True).format_module()
    backend.compile_to_object(text, backend.get_host_processor(), optimizes=True, listings=dumps)
    symbols = {f"s{number}": symbol for symbol, number in compilation.module.symbols.items()}
    lines = []
    for line in dumps[-1].partition("\t.section\t.debug_")[0].splitlines():
        if not _IGNORED_LINE.match(line):
            annotations = [
                _describe_symbol(module.system, symbols[name])
                for name in re.findall(r"\bs\d+\b", line)
                if name in symbols
            ]
            lines.append("  # ".join([line.expandtabs(4), *annotations]))
    return lines


def _describe_symbol(system: TypeSystem, symbol: str) -> str:
    kind, key = get_symbol_kind(symbol), get_symbol_key(symbol)
    if kind in STUB_KINDS:
        return pipeline.get_display_name(system, symbol)
    entity = resolve_key(system, key) if kind in _NAMED_BY_KEY else ascii(key)
    return f"{SymbolKind(kind).name.lower().replace('_', ' ')} {entity}"
