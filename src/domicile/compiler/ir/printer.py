"""Prints the IR as LLVM text. Formatting strings is forty times faster than `llvmlite.ir`."""

from collections.abc import Callable, Sequence

from domicile.compiler.ir.convention import split_arguments
from domicile.compiler.ir.nodes import (
    DOUBLE,
    FLOAT,
    I32,
    I64,
    SHARED,
    SIZES,
    VOID,
    Access,
    AliasTag,
    Block,
    BlockAccess,
    Constant,
    ForeignCall,
    Function,
    Instruction,
    Module,
    Slot,
    Value,
    get_provenance,
    make_return_type,
)
from domicile.linker.x86_64 import GENERAL_REGISTERS, encode_stack_zeroing
from domicile.native.context import MAX_BRANCH_COUNT

_ATTRIBUTES = 'nounwind "frame-pointer"="all" "probe-stack"="inline-asm"'
_FIXED_METADATA = """\
!0 = !{!"branch_weights", i32 100000, i32 1}
!1 = !{!"branch_weights", i32 1, i32 100000}
!2 = !{i32 0, i32 -2147483648}
!3 = !{!"memory"}
!997 = !{!"calls"}
!998 = !{!"headers", !997}
!999 = !{!998}"""
_OF_HEADER, _KEEPS_HEADERS = ", !alias.scope !999", ", !noalias !999"
_LIKELY, _UNLIKELY, _LENGTH_RANGE, _TAG_ROOT = ", !prof !0", ", !prof !1", ", !range !2", 3
_DEBUG_METADATA = """\
!llvm.dbg.cu = !{!1000}
!llvm.module.flags = !{!1001, !1002}
!1000 = distinct !DICompileUnit(language: DW_LANG_C, file: !1003, emissionKind: LineTablesOnly, nameTableKind: None)
!1001 = !{i32 2, !"Debug Info Version", i32 3}
!1002 = !{i32 2, !"Dwarf Version", i32 4}
!1003 = !DIFile(filename: "sites", directory: "")
!1004 = !DISubroutineType(types: !{})"""
_SUBPROGRAM = "distinct !DISubprogram(file: !1003, type: !1004, spFlags: DISPFlagDefinition, unit: !1000)"
_FIRST_SCOPE = 1005
# Not only the callee-saved ones: the function's own values must reach its frame too.
_CLOBBERS = ",".join(f"~{{{register}}}" for register in (*GENERAL_REGISTERS.split(), "memory"))
_PURE = "memory(none) nounwind willreturn speculatable"
# LLVM would turn a loop of atomic moves into a call of an element-wise `memcpy`, which the C library does not have.
_MANAGED_ATTRIBUTES = ' "no-builtin-memcpy"'
_COLD_CONVENTION = "preserve_mostcc"
_WIPE = encode_stack_zeroing(8 << 10)
_WIPING_PROLOGUE = f" prologue [{len(_WIPE)} x i8] [{', '.join(f'i8 {byte}' for byte in _WIPE)}]"


class Printer:
    def __init__(self, module: Module, *, with_hints: bool, is_small: bool = False) -> None:
        """Hints are metadata, which only the optimiser reads."""
        self.module = module
        self.with_hints = with_hints
        self.attributes = _ATTRIBUTES + " optsize" * is_small
        self.tags: dict[str, int] = {}
        self.declarations: dict[str, str] = {}  # Of the symbols that LLVM should know as functions.
        self._scope = ""
        self._float_users: dict[Function, bool] = {}
        self.function = module.functions[0]
        self.block = self.function.entry

    def format_module(self) -> str:
        lines: list[str] = []
        for function in self.module.functions:
            self._print_function(function, lines)
        for name in [f"@s{number}" for number in self.module.symbols.values()]:
            lines.append(self.declarations.get(name) or f"{name} = external hidden global i8")
        if self._scope:
            lines.append(_DEBUG_METADATA)
        if self.with_hints:
            lines.append(_FIXED_METADATA)
            for tag, node in self.tags.items():
                lines.append(
                    f'!{node} = !{{!{node + 1}, !{node + 1}, i64 0}}\n!{node + 1} = !{{!"{tag}", !{_TAG_ROOT}}}'
                )
        return "\n".join(lines)

    def _print_function(self, function: Function, lines: list[str]) -> None:
        self.function = function
        if len(self.module.sites) > 1:
            self._scope = f"!{_FIRST_SCOPE + self.module.functions.index(function)}"
            lines.append(f"{self._scope} = {_SUBPROGRAM}")
        returns = function.c_result or f"{_COLD_CONVENTION * function.is_cold} {make_return_type(function.results)}"
        scope = self._scope and f" !dbg {self._scope}"
        if function.c_result:
            parameters, fetches = _format_arguments(function.parameters, function.parameter_attributes), []
        else:
            passed, overflow = split_arguments(function.parameters)
            parameters = _format_managed_arguments(passed)
            fetches = [
                f"{value.text}o = getelementptr i8, ptr %p0, i64 {offset}\n"
                f"{value.text} = load {value.type}, ptr {value.text}o, align 1"
                for value, offset in overflow
            ]
        prologue = _WIPING_PROLOGUE if function.zeroes_stack else ""
        attributes = self.attributes + function.attributes + _MANAGED_ATTRIBUTES * function.has_immutable_headers
        lines.append(f"define hidden {returns} {function.name}({parameters}) {attributes}{prologue}{scope} {{")
        lines += [*map(_format_alloca, function.slots), *fetches, f"br label %b{function.entry.number}"]
        for block in function.get_reachable_blocks():
            self.block = block
            lines.append(f"b{block.number}:")
            lines += self._format_instructions(block)
        lines.append("}")

    def _format_instructions(self, block: Block) -> list[str]:
        return [_PRINTERS[instruction.op](self, instruction) for instruction in block.instructions]

    def uses_floats(self, function: Function) -> bool:
        """Whether an instruction of `function` has an operand of type `float`."""
        if function not in self._float_users:
            instructions = [
                instruction for block in function.get_reachable_blocks() for instruction in block.instructions
            ]
            types = {operand.type for instruction in instructions for operand in instruction.operands}
            self._float_users[function] = FLOAT in types
        return self._float_users[function]

    def format_hint(self, text: str) -> str:
        return text if self.with_hints else ""

    def format_access(self, type_: str, access: Access, ordering: str) -> tuple[str, str]:
        """What stands before the operands of a load or a store, and what after them."""
        before = "volatile " if access.is_volatile else ""
        after = ", align 1"
        if _is_atomic(type_, access):
            ordering = ordering if access.is_ordered else "unordered"
            before, after = f"atomic {before}", f" {ordering}, align {SIZES[type_]}"
        if access.tag and self.with_hints:
            after += f", !tbaa !{self.tags.setdefault(access.tag, _TAG_ROOT + 1 + 2 * len(self.tags))}"
        return before, after

    def format_site(self, call: Instruction) -> str:
        """As its line, so that the line table tells where the call ends up."""
        return f" nomerge, !dbg !DILocation(line: {call.detail.site + 1}, scope: {self._scope})" if self._scope else ""

    def format_weights(self, targets: Sequence[Block]) -> str:
        if not self.with_hints:
            return ""
        if all(target.weight for target in targets):
            weights = [target.weight for target in targets]
            is_even = len(weights) == 2 and 4 * min(weights) >= max(weights)  # So a select may beat the branch.
            listed = ", ".join([f"i32 {weight}" for weight in weights])
            return f', !prof !{{!"branch_weights", {listed}}}' + ", !unpredictable !{}" * is_even
        if len(targets) != 2 or targets[0].is_cold == targets[1].is_cold:
            return ""
        return _UNLIKELY if targets[0].is_cold else _LIKELY

    def format_side_exit(self, flag: str, target: Block, at: Instruction) -> str:
        rest = f"c{at.text[1:]}"
        return f"br i1 {flag}, label %b{target.number}, label %{rest}{self.format_hint(_UNLIKELY)}\n{rest}:"


class DebugPrinter(Printer):
    """Not only calls have their sites as lines, but all instructions. A column marks where a statement starts."""

    def _print_function(self, function: Function, lines: list[str]) -> None:
        self._sites: dict[Block | Instruction, int] = {function.entry: 0}
        worklist = [function.entry]
        for block in worklist:  # It grows meanwhile.
            site = self._sites[block]
            for instruction in block.instructions:
                site = self._sites[instruction] = instruction.detail if instruction.op == "statement" else site
                reached = [target for target in dict.fromkeys(instruction.targets) if target not in self._sites]
                self._sites |= dict.fromkeys(reached, site)
                worklist += reached
        super()._print_function(function, lines)

    def _format_instructions(self, block: Block) -> list[str]:
        lines = []
        for instruction, text in zip(block.instructions, super()._format_instructions(block), strict=True):
            position = f"line: {self._sites[instruction] + 1}, column: {int(instruction.op == 'statement')}"
            location = f", !dbg !DILocation({position}, scope: {self._scope})"
            lines += [line if line.endswith(":") or "!dbg" in line else line + location for line in text.split("\n")]
        return lines


_Print = Callable[[Printer, Instruction], str]
_PRINTERS: dict[str, _Print] = {}


def _register_printer(*ops: str) -> Callable[[_Print], _Print]:
    def register_function(print_: _Print) -> _Print:
        _PRINTERS.update(dict.fromkeys(ops, print_))
        return print_

    return register_function


def _format_arguments(values: Sequence[Value], attributes: tuple[str, ...] = ()) -> str:
    if attributes:
        return ", ".join(
            [
                f"{argument.type} {attribute} {argument.text}"
                for argument, attribute in zip(values, attributes, strict=True)
            ]
        )
    return ", ".join([f"{value.type} {value.text}" for value in values])


def _format_managed_arguments(values: Sequence[Value]) -> str:
    """The context, which comes first, has a register of its own that calls preserve."""
    return f"ptr swiftself{_format_arguments(values).removeprefix('ptr')}"


def _format_managed_call(instruction: Instruction, kind: str, returned: str) -> str:
    target, *arguments = instruction.operands
    passed, overflow = split_arguments(arguments)
    stores = [
        f"{instruction.text}o{offset} = getelementptr i8, ptr {passed[0].text}, i64 {offset}\n"
        f"store {value.type} {value.text}, ptr {instruction.text}o{offset}, align 1\n"
        for value, offset in overflow
    ]
    return f"{''.join(stores)}{instruction.text} = {kind} {returned} {target.text}({_format_managed_arguments(passed)})"


def _is_atomic(type_: str, access: Access) -> bool:
    """Whether an access to `type_` is printed as `atomic`. Floats are not, so that LLVM can pack them into vectors."""
    if type_.startswith("<"):
        return False
    return access.is_ordered or (access.is_shared and not access.is_vectorizable and type_ not in (FLOAT, DOUBLE))


def _format_load(printer: Printer, name: str, type_: str, address: str, access: Access, hints: str = "") -> str:
    """A plain load that races yields `undef`, which LLVM may load again for each use. `freeze` makes it one value."""
    before, after = printer.format_access(type_, access, "acquire")
    load = f"load {before}{type_}, ptr {address}{after}{hints}"
    if access.is_shared and not _is_atomic(type_, access):
        return f"{name}u = {load}\n{name} = freeze {type_} {name}u"
    return f"{name} = {load}"


def _format_alloca(slot: Slot) -> str:
    return f"{slot.text} = alloca [{slot.size} x i8], align {slot.alignment}"


def _format_assignment(instruction: Instruction) -> str:
    return "" if instruction.type == VOID else f"{instruction.text} = "


@_register_printer("add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "and", "or", "xor", "shl", "ashr", "lshr")
@_register_printer("fadd", "fsub", "fmul", "fdiv", "frem")
def _print_binary(printer: Printer, instruction: Instruction) -> str:
    """The detail holds flags that a pass has proved, such as `nsw`."""
    return (
        f"{instruction.text} = {instruction.op} {instruction.detail or ''} "
        f"{instruction.type} {instruction.operands[0].text}, {instruction.operands[1].text}"
    )


@_register_printer("icmp", "fcmp")
def _print_comparison(printer: Printer, instruction: Instruction) -> str:
    left, right = instruction.operands
    return f"{instruction.text} = {instruction.op} {instruction.detail} {left.type} {left.text}, {right.text}"


@_register_printer(
    "trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "sitofp", "uitofp", "ptrtoint", "inttoptr", "bitcast"
)
def _print_conversion(printer: Printer, instruction: Instruction) -> str:
    (value,) = instruction.operands
    return f"{instruction.text} = {instruction.op} {value.type} {value.text} to {instruction.type}"


@_register_printer("select", "fneg", "extractelement", "insertelement", "shufflevector")
def _print_generic(printer: Printer, instruction: Instruction) -> str:
    return f"{instruction.text} = {instruction.op} {_format_arguments(instruction.operands)}"


@_register_printer("other_than")
def _print_other_than(printer: Printer, instruction: Instruction) -> str:
    """The first operand, an object that is known to have none of the types that follow."""
    return f"{instruction.text} = bitcast ptr {instruction.operands[0].text} to ptr"


@_register_printer("launder")
def _print_launder(printer: Printer, instruction: Instruction) -> str:
    return _format_launder(instruction, instruction.operands[0])


def _format_launder(result: Value, address: Value) -> str:
    """Define `result` as equal to `address`, in such a way that LLVM cannot identify the object that it points into."""
    return f'{result.text} = call ptr asm "", "=r,0"(ptr {address.text}) memory(none) nounwind willreturn'


@_register_printer("extract")
def _print_extract(printer: Printer, instruction: Instruction) -> str:
    return (
        f"{instruction.text} = extractvalue {instruction.operands[0].type} "
        f"{instruction.operands[0].text}, {instruction.detail}"
    )


@_register_printer("offset")
def _print_offset(printer: Printer, instruction: Instruction) -> str:
    (base, distance), (scale, is_inside, _) = instruction.operands, instruction.detail
    if isinstance(base, Constant):  # LLVM holds that nothing derived from null can be read.
        return (
            f"{instruction.text}a = mul i64 {distance.text}, "
            f"{scale}\n{instruction.text} = inttoptr i64 {instruction.text}a to ptr"
        )
    unit = "i8" if scale == 1 else f"[{scale} x i8]"
    return f"{instruction.text} = getelementptr {'inbounds ' * is_inside}{unit}, ptr {base.text}, i64 {distance.text}"


@_register_printer("load")
def _print_load(printer: Printer, instruction: Instruction) -> str:
    hints = ""
    if instruction.type == I32 and instruction.detail.tag == AliasTag.HEADER and not instruction.detail.is_signed:
        hints += printer.format_hint(_LENGTH_RANGE)
    if instruction.detail.tag == AliasTag.HEADER and printer.function.has_immutable_headers:
        hints += printer.format_hint(_OF_HEADER)
    return _format_load(
        printer, instruction.text, instruction.type, instruction.operands[0].text, instruction.detail, hints
    )


@_register_printer("store")
def _print_store(printer: Printer, instruction: Instruction) -> str:
    (address, value), access = instruction.operands, instruction.detail
    if value.type == I64 and access.is_shared and printer.uses_floats(printer.function):
        # If one half has the bits of a `float`, LLVM 22.1 stores the halves separately, even when the store is atomic.
        access = access._replace(is_volatile=True)
    before, after = printer.format_access(value.type, access, "release")
    return f"store {before}{value.type} {value.text}, ptr {address.text}{after}"


@_register_printer("copy", "fill")
def _print_block_operation(printer: Printer, instruction: Instruction) -> str:
    access: BlockAccess = instruction.detail
    if access.pieces:
        return "\n".join([_format_piece_move(printer, instruction, offset, type_) for offset, type_ in access.pieces])
    name = "memset" if instruction.op == "fill" else "memmove" if access.may_overlap else "memcpy"
    lines, operands = [], list(instruction.operands)
    for index, operand in enumerate(instruction.operands):
        if access.is_volatile and isinstance(get_provenance(operand), Slot):  # SROA divides even a volatile copy.
            operands[index] = Value(operand.type, f"{instruction.text}l{index}")
            lines.append(_format_launder(operands[index], operand))
    return "\n".join([*lines, f"call void @llvm.{name}({_format_arguments(operands)}, i1 {access.is_volatile:d})"])


def _format_piece_move(printer: Printer, copy: Instruction, offset: int, type_: str) -> str:
    (target, source, _), name = copy.operands, f"{copy.text}m{offset}"
    before, after = printer.format_access(type_, SHARED, "release")
    return (
        f"{name}s = getelementptr inbounds i8, ptr {source.text}, i64 {offset}\n"
        f"{name}t = getelementptr inbounds i8, ptr {target.text}, i64 {offset}\n"
        f"{_format_load(printer, name, type_, f'{name}s', SHARED)}\n"
        f"store {before}{type_} {name}, ptr {name}t{after}"
    )


@_register_printer("allocate")
def _print_allocate(printer: Printer, instruction: Instruction) -> str:
    return f"{instruction.text} = alloca i8, i64 {instruction.operands[0].text}, align 16"


@_register_printer("extend_frame")
def _print_extend_frame(printer: Printer, instruction: Instruction) -> str:
    """By the slots in the detail."""
    return "\n".join(map(_format_alloca, instruction.detail))


@_register_printer("atomic")
def _print_atomic(printer: Printer, instruction: Instruction) -> str:
    return f"{instruction.text} = atomicrmw {instruction.detail} {_format_arguments(instruction.operands)} seq_cst"


@_register_printer("compare_exchange")
def _print_compare_exchange(printer: Printer, instruction: Instruction) -> str:
    return f"{instruction.text} = cmpxchg {_format_arguments(instruction.operands)} seq_cst seq_cst"


@_register_printer("fence")
def _print_fence(printer: Printer, instruction: Instruction) -> str:
    return f"fence {instruction.detail}"


@_register_printer("keep_alive")
def _print_keep_alive(printer: Printer, instruction: Instruction) -> str:
    return (
        f'call void asm sideeffect "", "r"('
        f"{_format_arguments(instruction.operands)}) memory(inaccessiblemem: readwrite)"
    )


@_register_printer("spill_registers")
def _print_spill_registers(printer: Printer, instruction: Instruction) -> str:
    return f'call void asm sideeffect "", "{_CLOBBERS}"()'


@_register_printer("statement")
def _print_statement(printer: Printer, instruction: Instruction) -> str:
    """The detail is its site."""
    return 'call void asm sideeffect "nop", "~{memory}"()'


@_register_printer("locate")
def _print_locate(printer: Printer, instruction: Instruction) -> str:
    slots = "".join([f", ptr {slot.text}" for slot in instruction.operands])
    return f"call void (i64, i32, ...) @llvm.experimental.stackmap(i64 0, i32 0{slots})"


@_register_printer("intrinsic")
def _print_intrinsic(printer: Printer, instruction: Instruction) -> str:
    return (
        f"{_format_assignment(instruction)}call {instruction.type} @llvm."
        f"{instruction.detail}({_format_arguments(instruction.operands)})"
    )


@_register_printer("call_c")
def _print_c_call(printer: Printer, instruction: Instruction) -> str:
    target, *arguments = instruction.operands
    convention: ForeignCall = instruction.detail
    fixed = (
        ""
        if convention.fixed_count is None
        else f" ({', '.join([a.type for a in arguments[: convention.fixed_count]])}, ...)"
    )
    return (
        f"{_format_assignment(instruction)}call {instruction.type}{fixed} "
        f"{target.text}({_format_arguments(arguments, convention.attributes)})"
    )


@_register_printer("call_pure")
def _print_pure_call(printer: Printer, instruction: Instruction) -> str:
    target, *arguments = instruction.operands
    parameters = ", ".join([argument.type for argument in arguments])
    printer.declarations[target.text] = f"declare hidden {instruction.type} {target.text}({parameters}) {_PURE}"
    return f"{instruction.text} = call {instruction.type} {target.text}({_format_arguments(arguments)})"


@_register_printer("call")
def _print_call(printer: Printer, instruction: Instruction) -> str:
    """The target, if there is one, is where a throw goes. LLVM must not drop the frame of its own accord."""
    kind = f"notail call {printer.format_hint(_COLD_CONVENTION)}" if instruction.detail.is_cold else "notail call"
    text = (
        _format_managed_call(instruction, kind, instruction.type)
        + printer.format_site(instruction)
        + printer.format_hint(_KEEPS_HEADERS)
    )
    if not instruction.targets:
        return text
    flag = instruction.text
    if instruction.detail.result_count:
        flag += "t"
        text += f"\n{flag} = extractvalue {instruction.type} {instruction.text}, {instruction.detail.result_count}"
    return f"{text}\n{printer.format_side_exit(flag, instruction.targets[0], instruction)}"


@_register_printer("poll")
def _print_poll(printer: Printer, instruction: Instruction) -> str:
    """Calls the second operand if the frame lies below the limit to which the context, the first, points."""
    (context, handler), name = instruction.operands, instruction.text
    return (
        f"{name}l = load volatile ptr, ptr {context.text}\n"
        f"{name}f = call ptr @llvm.frameaddress(i32 0)\n"
        f"{name}b = icmp ult ptr {name}f, {name}l\n"
        f"br i1 {name}b, label {name}p, label %c{name[1:]}{printer.format_hint(_UNLIKELY)}\n{name[1:]}p:\n"
        f"{name}t = notail call {printer.format_hint(_COLD_CONVENTION)} i1 "
        f"{handler.text}({_format_managed_arguments([context])}) cold"
        f"{printer.format_site(instruction)}{printer.format_hint(_KEEPS_HEADERS)}\n"
        f"{printer.format_side_exit(f'{name}t', instruction.targets[0], instruction)}"
    )


@_register_printer("count_branch")
def _print_branch_counter(printer: Printer, instruction: Instruction) -> str:
    """Increment an edge's counter in a row. With a helper, a context and an entry, call the helper up to a limit."""
    (row, edge_index, *rest), name = instruction.operands, instruction.text
    if not rest:
        return (
            f"{name}p = getelementptr [1 x i32], ptr {row.text}, i64 1, i32 {edge_index.text}\n"
            f"{name}a = load i32, ptr {name}p\n{name}b = add i32 {name}a, 1\nstore i32 {name}b, ptr {name}p"
        )
    helper, context, entry = rest
    return (
        f"{name}t = load i32, ptr {row.text}\n{name}c = icmp ult i32 {name}t, {MAX_BRANCH_COUNT}\n"
        f"br i1 {name}c, label {name}y, label {name}n{_UNLIKELY}\n{name[1:]}y:\n"
        f"call {_COLD_CONVENTION} i1 "
        f"{helper.text}({_format_managed_arguments([context, row, edge_index, entry])})\nbr label {name}n\n{name[1:]}n:"
    )


@_register_printer("guard")
def _print_guard(printer: Printer, instruction: Instruction) -> str:
    rest = f"c{instruction.text[1:]}"
    return (
        f"br i1 {instruction.operands[0].text}, label %{rest}, label %b"
        f"{instruction.targets[0].number}{printer.format_hint(_LIKELY)}\n{rest}:"
    )


@_register_printer("jump")
def _print_jump(printer: Printer, instruction: Instruction) -> str:
    return f"br label %b{instruction.targets[0].number}"


@_register_printer("branch")
def _print_branch(printer: Printer, instruction: Instruction) -> str:
    taken, otherwise = instruction.targets
    return (
        f"br i1 {instruction.operands[0].text}, label %b{taken.number}, label %b"
        f"{otherwise.number}{printer.format_weights(instruction.targets)}"
    )


@_register_printer("switch")
def _print_switch(printer: Printer, instruction: Instruction) -> str:
    """The first target is the default, and the detail holds the values of the others."""
    (selector,), (otherwise, *targets) = instruction.operands, instruction.targets
    cases = [
        f"{selector.type} {case}, label %b{target.number}"
        for case, target in zip(instruction.detail, targets, strict=True)
    ]
    return (
        f"switch {selector.type} {selector.text}, label %b{otherwise.number} ["
        f"{' '.join(cases)}]{printer.format_weights(instruction.targets)}"
    )


@_register_printer("return")
def _print_return(printer: Printer, instruction: Instruction) -> str:
    returned = printer.function.c_result or make_return_type(printer.function.results)
    if not returned.startswith("{"):
        return f"ret {_format_arguments(instruction.operands) or ('void' if printer.function.c_result else 'i1 0')}"
    lines, whole = [], "zeroinitializer"
    for index, part in enumerate(instruction.operands):
        lines.append(f"{instruction.text}r{index} = insertvalue {returned} {whole}, {part.type} {part.text}, {index}")
        whole = f"{instruction.text}r{index}"
    return "\n".join([*lines, f"ret {returned} {whole}"])


@_register_printer("unwind")
def _print_unwind(printer: Printer, instruction: Instruction) -> str:
    results = printer.function.results
    if not results:
        return "ret i1 1"
    return f"ret {make_return_type(results)} {{{''.join([f'{type_} undef, ' for type_ in results])}i1 1}}"


@_register_printer("tail_call")
def _print_tail_call(printer: Printer, instruction: Instruction) -> str:
    """With nothing passed on the stack, LLVM always makes this a jump."""
    returned = make_return_type(printer.function.results)
    return f"{_format_managed_call(instruction, 'tail call', returned)}\nret {returned} {instruction.text}"


@_register_printer("unreachable")
def _print_unreachable(printer: Printer, instruction: Instruction) -> str:
    return "unreachable"
