"""Compiles a code symbol to IR. This is the entry point for the JIT, its workers and the AOT compiler."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from domicile.compiler import arrays, calls, runtime_implemented, thunks, value_access
from domicile.compiler.debugging import forbids_optimization, is_debugged
from domicile.compiler.emitter import Compilation, Emitter, Profile, Tier
from domicile.compiler.heuristics.initial_tier import is_too_large_to_optimize, select_initial_tier
from domicile.compiler.il import lower_arithmetic, lower_calls, lower_control, lower_memory, lower_objects
from domicile.compiler.il.functions import emit_method_body
from domicile.compiler.il.stack_merge import StackWidened
from domicile.compiler.il.thread_abort import is_async_move_next
from domicile.compiler.interop import callbacks, struct_stubs
from domicile.compiler.interop.pinvoke import emit_pinvoke_body
from domicile.compiler.intrinsic_registry import DECLINED, find_replacement
from domicile.compiler.operands import Operand
from domicile.compiler.passes.pass_pipeline import optimize_function
from domicile.compiler.passes.provenance import erase_provenance
from domicile.compiler.passes.stack_allocation import allocate_objects_on_stack
from domicile.compiler.protection.access_checks import emit_access_checks
from domicile.compiler.python.functions import begin_native_function, emit_native_body, emit_native_call
from domicile.compiler.python.managed_interop import emit_native_implementation
from domicile.errors import BadImage
from domicile.importer.decoding import decode
from domicile.importer.flow import BasicBlock
from domicile.importer.stack import StackKind
from domicile.metadata.instructions import InvalidProgram
from domicile.native.declarations import REGISTRY, Declaration
from domicile.native.symbols import (
    NATIVE_KINDS,
    STUB_KINDS,
    Symbol,
    SymbolKind,
    get_symbol_key,
    get_symbol_kind,
    split_key,
)
from domicile.typesystem.errors import LoadError
from domicile.typesystem.keys import resolve_key
from domicile.typesystem.load_contexts import BindRequired
from domicile.typesystem.members import ArrayMethod, Method
from domicile.typesystem.system import TypeSystem
from domicile.verifier.trust import require_trust

# Importing these registers their lowerings and thunks. Naming them here makes that happen even where imports are lazy.
_REGISTERED = (
    runtime_implemented,
    lower_arithmetic,
    lower_calls,
    lower_control,
    lower_memory,
    lower_objects,
    callbacks,
    struct_stubs,
)
NOT_IMPLEMENTED = "System.NotImplementedException"


def _resolve_method(system: TypeSystem, name: str) -> Method | ArrayMethod:
    method = resolve_key(system, get_symbol_key(name))
    assert isinstance(method, Method | ArrayMethod)
    return method


def _find_declared_method(system: TypeSystem, name: str) -> Method | None:
    """Return the declared method whose body the symbol `name` denotes, or None for any other code."""
    method = _resolve_method(system, name) if get_symbol_kind(name) == SymbolKind.METHOD else None
    return method if isinstance(method, Method) else None


def get_display_name(system: TypeSystem, name: str) -> str:
    """Return a readable name for the code symbol `name`."""
    if get_symbol_kind(name) in NATIVE_KINDS:
        return f"runtime {get_symbol_key(name)}"
    if get_symbol_kind(name) in (SymbolKind.METHOD, SymbolKind.UNBOXING):
        return f"{'unboxing ' * (get_symbol_kind(name) == SymbolKind.UNBOXING)}{_resolve_method(system, name)}"
    kind, *keys = split_key(get_symbol_key(name))
    return " ".join([kind, *[str(resolve_key(system, key)) for key in keys]])


def get_initial_tier(system: TypeSystem, name: str) -> Tier:
    """Return the tier at which the symbol `name` is compiled for its first call."""
    if get_symbol_kind(name) in NATIVE_KINDS:
        declaration = REGISTRY.functions[get_symbol_key(name)]
        return Tier.OPTIMIZED if declaration.is_optimized or declaration.is_bootstrap else Tier.BASELINE
    method = _find_declared_method(system, name)
    return select_initial_tier(method) if method else Tier.BASELINE


def get_allowed_tier(system: TypeSystem, name: str, requested_tier: Tier) -> Tier:
    """Return `requested_tier`, or the debug tier if the symbol `name` must not or cannot be optimised."""
    if not (method := _find_declared_method(system, name)):
        return requested_tier
    with suppress(BadImage):  # Compilation reports the error.
        if forbids_optimization(method) and method.body:
            return Tier.DEBUG
    return Tier.DEBUG if requested_tier.optimizes and is_too_large_to_optimize(method) else requested_tier


def compile_to_ir(system: TypeSystem, name: str, tier: Tier, profile: Profile | None = None) -> Compilation:
    """Compile the symbol `name` to IR at `tier`, using `profile` unless it is None.

    An invalid method compiles to code that throws when it is called.
    """
    never_inlined: set[Method] = set()

    def try_compile_symbol(*, may_inline: bool) -> Compilation:
        back_edge_kinds: dict[BasicBlock, dict[int, StackKind]] = {}
        while True:
            compilation = Compilation(
                system, Symbol(name), tier, emit_native_call, may_inline, never_inlined=never_inlined
            )
            compilation.back_edge_kinds, compilation.profile = back_edge_kinds, profile
            try:
                _build_symbol(compilation, name)
            except StackWidened:
                continue
            except BindRequired:  # Bind a callee's references at its call: the caller may first add a resolve handler.
                if len(compilation.inline_stack) < 2 or compilation.inline_stack[-1] in never_inlined:
                    raise
                never_inlined.add(compilation.inline_stack[-1])
            else:
                return compilation

    try:
        try:
            compilation = try_compile_symbol(may_inline=True)
        except InvalidProgram, BadImage:  # The error may be in an inlined callee.
            compilation = try_compile_symbol(may_inline=False)
    except (InvalidProgram, BadImage, LoadError) as error:
        if get_symbol_kind(name) in NATIVE_KINDS:
            raise
        compilation = Compilation(system, Symbol(name), Tier.BASELINE, emit_native_call)
        _build_throwing_body(compilation, name, error)
    for function in compilation.module.functions:
        if compilation.tier.optimizes:
            allocate_objects_on_stack(Emitter(compilation, function))
            optimize_function(compilation.module, function)
        if compilation.tier.runs_llvm_passes:
            erase_provenance(compilation.module, function)
        if get_symbol_kind(name) not in NATIVE_KINDS and not function.c_result:
            is_entry = function is compilation.module.functions[0]
            Emitter(compilation, function).probe_large_frame(_find_declared_method(system, name) if is_entry else None)
    return compilation


def _build_symbol(compilation: Compilation, name: str) -> None:
    system = compilation.system
    if get_symbol_kind(name) in NATIVE_KINDS:
        declaration = REGISTRY.functions[get_symbol_key(name)]
        compilation.is_bootstrap = declaration.is_bootstrap
        emitter = begin_native_function(compilation, declaration)
        if (
            compilation.tier is Tier.BASELINE
            and get_symbol_kind(name) == SymbolKind.NATIVE
            and not declaration.is_optimized
        ):
            emitter.emit_call_counter()
        emit_native_body(emitter, declaration)
    elif get_symbol_kind(name) == SymbolKind.METHOD:
        method = _resolve_method(system, name)
        compilation.is_debugged = (
            compilation.tier is Tier.DEBUG and isinstance(method, Method) and is_debugged(method.module)
        )
        emitter, arguments = value_access.begin_function(compilation, method.argument_types, method.signature.result)
        value_access.emit_return(emitter, _build_method(emitter, method, arguments), method.signature.result)
    elif get_symbol_kind(name) == SymbolKind.UNBOXING:
        method = _resolve_method(system, name)
        assert isinstance(method, Method)
        thunks.build_unboxing_thunk(compilation, method)
    else:
        kind, *keys = split_key(get_symbol_key(name))
        thunks.THUNKS[kind](compilation, *[resolve_key(system, key) for key in keys])


def _build_method(emitter: Emitter, method: Method | ArrayMethod, arguments: Sequence[Operand]) -> Operand | None:
    if isinstance(method, ArrayMethod):
        return arrays.emit_array_method_call(emitter, method, arguments)
    require_trust(method)
    emit_access_checks(emitter, method, arguments)
    replacement = find_replacement(method)
    if isinstance(replacement, Declaration):  # Aborts never fire inside the runtime, so it does not poll.
        if not emitter.optimizes:
            emitter.emit_call_counter()
        return emit_native_implementation(emitter, replacement, method, arguments)
    if emitter.compilation.tier is Tier.EAGER:
        emitter.emit_call_counter()
    # An abort outside its `try` would fault no task.
    emitter.emit_poll(None if is_async_move_next(method) else method, is_prologue=True)
    if method.signature.is_vararg:
        raise InvalidProgram(calls.VARARGS_UNSUPPORTED_MESSAGE)
    if (result := calls.expand_intrinsic(emitter, method, arguments)) is not DECLINED:
        return result
    if method.body:
        return emit_method_body(emitter, method, arguments)
    if method.pinvoke and not is_qcall(method):
        return emit_pinvoke_body(emitter, method, arguments)
    if method.is_abstract:
        raise BadImage("Bad IL format.")
    if not method.owner.core_name:
        raise LoadError(f"The method '{method}' has no implementation: expected an IL body or a P/Invoke declaration.")
    entry_point = f" ({method.pinvoke.import_name})" if method.pinvoke else ""
    emitter.emit_throw(NOT_IMPLEMENTED, f"Domicile does not implement the VM call {method}{entry_point}.")
    return None


def is_qcall(method: Method) -> bool:
    return bool(method.owner.core_name) and method.pinvoke_library == "QCall"


def _build_throwing_body(compilation: Compilation, name: str, error: InvalidProgram | BadImage | LoadError) -> None:
    """Build in `compilation` a body for the symbol `name` that throws the managed exception for `error`."""
    emitter = None
    if get_symbol_kind(name) in (SymbolKind.METHOD, SymbolKind.UNBOXING):
        # The signature determines where the throw flag is. If it does not load, no caller was compiled.
        with suppress(LoadError, BadImage):
            method = _resolve_method(compilation.system, name)
            emitter, _ = value_access.begin_function(compilation, method.argument_types, method.signature.result)
    emitter = (
        emitter or value_access.begin_function(compilation, (), compilation.system.get_core_type("System.Void"))[0]
    )
    if isinstance(error, InvalidProgram):  # A fault in the signature or the locals is reported at the method's entry.
        emitter.emit_invalid_il_throw(get_display_name(compilation.system, name), error.offset or 0, str(error))
    else:
        emitter.emit_throw(
            error.exception if isinstance(error, LoadError) else "System.BadImageFormatException", str(error)
        )


def format_listing(compilation: Compilation, display_name: str) -> Iterator[str]:
    """Yield the lines of a dump of `compilation`, headed by `display_name`: the IL, the symbol table and the IR."""
    name = compilation.symbol.name
    yield f"; ===== {display_name} ({compilation.tier.name.lower()})"
    if (method := _find_declared_method(compilation.system, name)) and method.body:
        with suppress(InvalidProgram):
            yield from (f"; {instruction}" for instruction in decode(method.body.code))
    for symbol, number in compilation.module.symbols.items():
        is_code = get_symbol_kind(symbol) in STUB_KINDS
        yield f"; @s{number} = {get_display_name(compilation.system, symbol) if is_code else ascii(symbol)}"
    for function in compilation.module.functions:
        for block in function.get_reachable_blocks():
            yield f"; {function.name} {block}:{' (cold)' * block.is_cold}"
            yield from (
                f";   {ir_instruction.text} = {ir_instruction.op} {[*ir_instruction.operands]} "
                f"{[*ir_instruction.targets] or ''}"
                for ir_instruction in block.instructions
            )
