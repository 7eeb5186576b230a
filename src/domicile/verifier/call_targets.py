"""Checks of a target method that apply both to calls and to delegate creation."""

from domicile.importer.decoding import Instruction
from domicile.metadata.flags import ElementType, MethodImplAttributes
from domicile.metadata.opcodes import Op
from domicile.typesystem.casting import can_cast
from domicile.typesystem.dynamic_methods import DynamicModule
from domicile.typesystem.members import Method
from domicile.typesystem.memo import memoized
from domicile.verifier import inline_arrays
from domicile.verifier.diagnostics import Rule, create_mismatch
from domicile.verifier.method import MethodVerifier
from domicile.verifier.names import format_name
from domicile.verifier.stack_values import StackValue

# Framework APIs that break type safety without pointers: whole types, with their safe methods, and single methods.
_UNSAFE_TYPES = {
    "System.Runtime.CompilerServices.Unsafe": {"SizeOf", "AreSame", "IsNullRef"},
    "System.Runtime.InteropServices.MemoryMarshal": {"ToEnumerable", "TryGetString"},
    "System.Runtime.InteropServices.Marshal": {"SizeOf", "OffsetOf", "GetLastPInvokeError", "GetLastWin32Error"},
    "System.Runtime.InteropServices.NativeLibrary": set(),
    "System.Runtime.InteropServices.NativeMemory": set(),
    "System.Runtime.InteropServices.SafeBuffer": set(),
    "System.Runtime.InteropServices.GCHandle": set(),
    "System.Runtime.InteropServices.GCHandle`1": set(),
    "System.Runtime.InteropServices.PinnedGCHandle`1": set(),
    "System.Runtime.InteropServices.WeakGCHandle`1": set(),
    "System.Runtime.InteropServices.ComWrappers": set(),
    "System.Runtime.DependentHandle": set(),
}
_UNSAFE_METHODS = {
    *("FromIntPtr", "LoadUnsafe", "StoreUnsafe", "GetUninitializedObject", "GetSafeUninitializedObject"),
    *("AllocateUninitializedArray", "LoadUnmanagedDllFromPath"),
}
_MARSHALLERS = "System.Runtime.InteropServices.Marshalling."


def _wraps_raw_handle(method: Method) -> bool:
    """Return whether `method` accepts a raw descriptor or address, as `SafeFileHandle(IntPtr, bool)` does."""
    if not method.is_public or method.name not in (".ctor", "set_Handle"):
        return False
    is_class = not method.owner.is_value_type and not method.owner.is_delegate
    return is_class and any(parameter.element is ElementType.I for parameter in method.signature.parameters)


@memoized
def requires_trust(method: Method) -> bool:
    """Return whether a correctly typed call of `method` can still break type safety."""
    owner = method.owner
    if not method.module.is_framework:
        if method.pinvoke or method.row.rva:
            return bool(method.pinvoke or method.row.impl_flags & MethodImplAttributes.CODE_TYPE_MASK)
        # A bodiless method of a dynamic method's module is another dynamic method, which is verified separately.
        return not (method.is_abstract or owner.is_delegate or isinstance(method.module, DynamicModule))
    if owner.core_name == "System.Runtime.CompilerServices.RuntimeHelpers" and method.name == "Box":
        return True
    if _wraps_raw_handle(method) or owner.full_name.startswith(_MARSHALLERS):
        return True
    safe_methods = _UNSAFE_TYPES.get(owner.full_name)
    return method.name in _UNSAFE_METHODS or (safe_methods is not None and method.name not in safe_methods)


def check_call_target(verifier: MethodVerifier, method: Method, instance: StackValue | None) -> None:
    verifier.check_member_access(method, instance)
    if requires_trust(method.definition) and not inline_arrays.is_inline_array_accessor(verifier.method):
        verifier.report_violation(Rule.UNSAFE_API, f"{format_name(method)} is unsafe or native")
    if method.name == ".cctor":
        verifier.report_violation(Rule.INIT_ONLY, "only the runtime calls a type initializer")


def check_non_virtual_call(verifier: MethodVerifier, method: Method, receiver: StackValue) -> None:
    """Check a non-virtual call of `method` on `receiver`. Only `this` may bypass the overrides of its class
    (III.3.19).
    """
    is_box = bool(receiver.possible_types) and all(type_.is_value_type for type_ in receiver.possible_types)
    if method.is_abstract:
        verifier.report_violation(Rule.OPERAND, f"{format_name(method)} is abstract")
    elif method.is_virtual and not (method.is_final or method.owner.is_sealed or receiver.is_this or is_box):
        verifier.report_violation(
            Rule.NON_VIRTUAL,
            f"{format_name(method)} is virtual, and is bound non-virtually on an object other than `this`",
        )


def check_static_virtual_call(verifier: MethodVerifier, instruction: Instruction, method: Method) -> None:
    """Check that the `constrained.` type of `instruction` implements the interface of the static virtual `method`."""
    if Op.CONSTRAINED not in instruction.prefixes:
        if method.is_abstract:
            verifier.report_violation(Rule.OPERAND, f"{format_name(method)} is abstract")
    elif not (method.is_static and method.is_virtual and method.owner.is_interface):
        verifier.report_violation(Rule.OPERAND, f"constrained. {instruction.op.mnemonic} needs a static virtual method")
    elif not can_cast(type_ := verifier.resolve_type_operand(instruction.prefixes[Op.CONSTRAINED]), method.owner):
        verifier.record_violation(create_mismatch(Rule.CONSTRAINT, format_name(method.owner), format_name(type_)))
