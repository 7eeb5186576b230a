"""For any method body, the verifier returns diagnostics and the compiler returns code, which may throw."""

import os
import random
import struct
from pathlib import Path

import pytest

from domicile.cli.verify import load_module
from domicile.compiler import backend, pipeline
from domicile.compiler.emitter import Tier
from domicile.compiler.ir.printer import Printer
from domicile.engine.registry import load_registrations
from domicile.metadata import schema
from domicile.metadata.body import ClauseKind
from domicile.metadata.instructions import OPERAND_FORMATS, read_instructions
from domicile.metadata.opcodes import OPERAND_KINDS, Op, OperandKind
from domicile.native.symbols import get_method_symbol
from domicile.typesystem.members import Method
from domicile.verifier.verification import verify_method

ROUNDS = int(os.environ.get("MUTATION_ROUNDS", "150"))
BRANCHES = (OperandKind.SHORT_TARGET, OperandKind.TARGET)
TOKENS = (OperandKind.METHOD, OperandKind.SIGNATURE, OperandKind.TYPE, OperandKind.FIELD, OperandKind.TOKEN)
VALUES = [
    *([op] for op in (Op.LDNULL, Op.LDC_I4, Op.LDC_I8, Op.LDC_R4, Op.LDC_R8, Op.LDSTR, Op.LDTOKEN, Op.LDFTN)),
    *([op] for op in (Op.LDARG_0, Op.LDARG_0, Op.LDARG_1, Op.LDLOC_0, Op.LDARGA)),
    [Op.LDC_I4, Op.CONV_I],
    [Op.LDC_I4, Op.BOX],
    [Op.LDNULL, Op.UNBOX_ANY],
    [Op.LDARG_0, Op.LDOBJ],
]


@pytest.fixture(scope="module")
def methods(toolchain):
    load_registrations()
    module = load_module(str(toolchain.compile_library(Path(__file__).with_name("Sample.cs"))), [])
    all_methods = map(module.resolve_method, module.tables[schema.MethodDefRow].tokens)
    return [method for method in all_methods if method.body and not method.is_open and len(method.body.code) > 12]


def decode_body(body):
    """Return the instructions of `body` as [label, opcode, operand] lists. Labels are the original offsets."""
    return [list(instruction) for instruction in read_instructions(body.code)]


def encode_body(body, instructions):
    def encode_instruction(op, operand, end, moved):
        kind, code = OPERAND_KINDS[op], op.to_bytes(1 + (op > 0xFF), "big")
        if kind is OperandKind.SWITCH:
            return code + struct.pack(f"<I{len(operand)}i", len(operand), *[moved(target) - end for target in operand])
        if kind in BRANCHES:
            return Op[op.name.removesuffix("_S")].to_bytes() + struct.pack("<i", moved(operand) - end)
        return code if kind is OperandKind.NONE else code + struct.pack(OPERAND_FORMATS[kind], operand)

    offsets, ends = {}, [0]
    for label, op, operand in instructions:
        offsets.setdefault(label, ends[-1])
        ends.append(ends[-1] + len(encode_instruction(op, operand, 0, int)))

    def relocate_label(label):
        return offsets.get(label, ends[-1])

    def relocate_range(old):
        return range(relocate_label(old.start), relocate_label(old.stop))

    clauses = [
        clause._replace(
            protected=relocate_range(clause.protected),
            handler=relocate_range(clause.handler),
            token_or_filter=relocate_label(clause.token_or_filter) if clause.filter else clause.token_or_filter,
        )
        for clause in body.clauses
    ]
    parts = [
        encode_instruction(op, operand, end, relocate_label)
        for (_, op, operand), end in zip(instructions, ends[1:], strict=True)
    ]
    return body._replace(code=b"".join(parts), clauses=tuple(clauses))


def mutate_body(rng, body, pool):
    instructions = decode_body(body)
    labels = [label for label, _, _ in instructions]

    def choose_operand(op):
        kind = OPERAND_KINDS[op]
        if kind in BRANCHES:
            return rng.choice(labels)
        if kind is OperandKind.SWITCH:
            return tuple(rng.choices(labels, k=rng.randrange(3)))
        if kind in (*TOKENS, OperandKind.STRING):
            kinds = TOKENS if rng.random() < 0.1 else (kind,)
            return rng.choice([operand for _, other, operand in pool if OPERAND_KINDS[other] in kinds])
        return rng.choice([0, 0, 0, 1, 1, 2, 4, 100])

    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        index, mutation_kind = rng.randrange(len(instructions)), rng.randrange(9)
        label, old, operand = instructions[index]
        new = rng.choice(list(Op)) if rng.random() < 0.6 else rng.choice(pool)[1]
        if mutation_kind == 0:
            instructions[index] = [label, new, choose_operand(new)]
        elif mutation_kind == 1:
            instructions.insert(index, [label, new, choose_operand(new)])
        elif mutation_kind == 2:
            instructions[index] = [label, old, choose_operand(old)]
        elif mutation_kind == 3:
            alike = rng.choice([op for op in Op if OPERAND_KINDS[op] is OPERAND_KINDS[old]])
            instructions[index] = [label, alike, operand]
        elif mutation_kind < 6:  # Replace the top stack value with one of a random kind.
            instructions[index:index] = [[label, op, choose_operand(op)] for op in (Op.POP, *rng.choice(VALUES))]
        else:  # A random instruction with random operands, and no later instruction that could fail first.
            steps = [step for _ in range(rng.randrange(5)) for step in rng.choice(VALUES)]
            steps += [new, *rng.choices([rng.choice(list(Op)), rng.choice(pool)[1]], k=rng.randrange(2))]
            instructions[index:index] = [[label, op, choose_operand(op)] for op in (*steps, Op.LDNULL, Op.THROW)]
    body = encode_body(body, instructions)
    if body.clauses and rng.random() < 0.3:
        clauses, index = list(body.clauses), rng.randrange(len(body.clauses))
        starts = [offset for offset, _, _ in read_instructions(body.code)]
        span = range(*sorted(rng.choices(starts, k=2)))
        change = rng.choice([{"protected": span}, {"handler": span}, {"kind": rng.choice(list(ClauseKind))}])
        clauses[index] = clauses[index]._replace(**change)
        body = body._replace(clauses=tuple(clauses if rng.random() < 0.8 else reversed(clauses)))
    if rng.random() < 0.05:
        index = rng.randrange(len(body.code))
        body = body._replace(code=body.code[:index] + rng.randbytes(1) + body.code[index + 1 :])
    return body


def replace_method_body(method, body):
    """Replace `method` with a new `Method` that has `body`, since analysis results are cached on the method."""
    replacement = method.owner._methods[method.token] = Method(method.owner, method.token)
    replacement.body = body
    return replacement


def check_mutant(methods, pool, seed):
    rng = random.Random(seed)
    original = rng.choice(methods)
    mutant = replace_method_body(original, mutate_body(rng, original.body, pool))
    try:
        diagnostics = verify_method(mutant)
        for tier in (Tier.BASELINE, Tier.OPTIMIZED):
            compilation = pipeline.compile_to_ir(mutant.module.system, get_method_symbol(mutant).name, tier)
            text = Printer(compilation.module, with_hints=tier.optimizes).format_module()
            assert backend.compile_to_object(text, backend.get_host_processor(), optimizes=tier.optimizes)
        assert diagnostics or compilation.tier is Tier.OPTIMIZED, "the compiler refused what the verifier passed"
        return compilation.tier is Tier.OPTIMIZED
    except Exception as error:
        error.add_note(f"seed {seed}, {mutant}")
        raise
    finally:
        original.owner._methods[original.token] = original


@pytest.mark.parametrize("batch", range(4))
def test_mutated_body_compiles_to_code_or_throw(methods, batch):
    pool = [instruction for method in methods for instruction in decode_body(method.body)]
    compiled = [check_mutant(methods, pool, f"{batch}:{number}") for number in range(ROUNDS)]
    assert 0.1 < sum(compiled) / ROUNDS < 0.9
