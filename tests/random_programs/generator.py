"""Generate a small, terminating C# program without undefined behaviour from a seed.

Each program uses few types and features, so that they interact often.
"""

import random
from typing import NamedTuple

from random_programs.expressions import GENERIC, ExpressionGenerator
from random_programs.trees import FIXED, STATEMENT, Local, Method, Program, make_node
from random_programs.type_universe import INTEGERS, NODE, NUMBERS, get_type_universe

MAX_CHARACTERS = 1500
FEATURES = {
    "arrays": 0.5,
    "calls": 0.25,
    "checks": 0.2,
    "conversions": 0.3,
    "generics": 0.25,
    "handlers": 0.35,
    "lambdas": 0.08,
    "lists": 0.06,
    "objects": 0.3,
    "refs": 0.2,
    "spans": 0.2,
    "structs": 0.35,
    "virtuals": 0.25,
}
_KERNEL_SHARE = 0.25  # The fraction of programs that are call-free, vectorisable loops.
_CAUGHT = ["Exception", "Exception", "ArithmeticException", "Failure", "SystemException", "IndexOutOfRangeException"]
_BREAK, _CONTINUE = (make_node(STATEMENT, f"{word};", needs=["loop"]) for word in ("break", "continue"))
_RETHROW = make_node(STATEMENT, "throw;", needs=["catch"])


class Callee(NamedTuple):
    name: str
    result: str
    parameters: list[str]

    def accepts_type(self, type_):
        return self.result != GENERIC or type_ not in NUMBERS


class StatementGenerator(ExpressionGenerator):
    def generate_block(self, depth, jumps, max_statements=2, provides=()):
        """Return a random block of up to `max_statements` statements, nested at most `depth` levels.

        `jumps` lists the jump statements that are valid in the block. `provides` lists the enclosing constructs that
        the block supplies to its statements.
        """
        statements = [self.generate_statement(depth, jumps) for _ in range(self.rng.randint(1, max_statements))]
        return make_node(FIXED, "\n{\n" + "$\n" * len(statements) + "}\n", *statements, provides=provides)

    def generate_statement(self, depth, jumps):
        if depth <= 0:
            return self._generate_simple_statement()

        def make_statement(template, *children):
            return make_node(STATEMENT, template, *children)

        def generate_nested_block():
            return self.generate_block(depth - 1, jumps)

        def generate_switch():
            cases = [self.generate_block(0, [], 1) for _ in range(3)]
            labels = "case 0: case 5:$break;\ncase 1: case 2:$goto default;\ncase 3: $ break;\ndefault:$break;"
            leaving = self.choose([*jumps, make_statement("")])
            return make_statement(
                f"switch ($ & 7)\n{{\n{labels}\n}}", self.generate_value("int", 1), *cases[:2], leaving, cases[2]
            )

        throws = [make_statement("throw new Failure(sum);")] * (2 * self.has_feature("handlers"))
        may_loop = len(self.counters) < 2
        return self.call_weighted_factory(
            (5, self._generate_simple_statement),
            (
                1,
                lambda: make_statement(
                    "if ($)$else$", self.generate_condition(1), generate_nested_block(), generate_nested_block()
                ),
            ),
            (0.2, generate_switch),
            (
                1.5 * bool(jumps + throws),
                lambda: make_statement("if ($)\n{\n$\n}", self.generate_condition(0), self.choose(jumps + throws)),
            ),
            (
                may_loop * (1 + 3 * self.has_feature("arrays")) / (1 + 3 * len(self.counters)),
                lambda: self._generate_loop(depth, jumps),
            ),
            (3.5 * self.has_feature("handlers"), lambda: self._generate_try(depth, jumps)),
        )

    def _generate_simple_statement(self):
        type_, number = self.choose(self.types), self.choose_number_type()
        is_shared = type_ != GENERIC

        def make_statement(template, *children):
            return make_node(STATEMENT, template, *children)

        def generate_compound_assignment():
            operator = self.choose("+-*^|" if number in INTEGERS else "+-*")
            return make_statement(f"$ {operator}= $;", self.generate_lvalue(number, 1), self.generate_value(number, 1))

        def generate_span_statement():
            one, other, count = (
                self.generate_span(type_),
                self.generate_span(type_),
                self.choose(["3", "8", "n & 7", "n"]),
            )
            return self.call_weighted_factory(
                (2, lambda: make_statement(f"{one} = {other}.Slice({self.choose(['1', 'n & 3', f'1, {count}'])});")),
                (2, lambda: make_statement(f"{one} = {self.generate_array(type_)};")),
                (1, lambda: make_statement(f"{one}.Slice(0, {count}).CopyTo({other});")),
                (0.5, lambda: make_statement(f"{one}.Slice(0, {count}).Fill($);", self.generate_value(type_, 0))),
                (0.5, lambda: make_statement(f"{one} = new Span<{type_}>(ref $);", self.generate_lvalue(type_, 0))),
            )

        def generate_array_assignment():
            array = self.choose_local(f"{type_}[]", f"Shared<{type_}>.Items", "")
            return make_statement(
                f"{array} = {self.choose([self.generate_array(type_), f'new {type_}[8]', f'new {type_}[n]'])};"
            )

        def generate_box_assignment():
            box = self.generate_box(type_)
            return self.call_weighted_factory(
                (3, lambda: make_statement(f"{box} = new($);", self.generate_value(type_, 1))),
                (2, lambda: make_statement(f"{box} = {self.generate_box(type_)};")),
                (1, lambda: make_statement(f"Shared<{type_}>.Box = {box};")),
            )

        return self.call_weighted_factory(
            (6, lambda: make_statement("$ = $;", self.generate_lvalue(type_, 1), self.generate_value(type_, 2))),
            (3, generate_compound_assignment),
            (
                3 * (not self.has_feature("kernels")),
                lambda: make_statement(self.generate_checksum_update(type_), self.generate_value(type_, 2)),
            ),
            (
                3 * self.has_feature("kernels"),
                lambda: make_statement(f"{self.generate_variable(number)} += $;", self.generate_value(number, 2)),
            ),
            (0.7 * (not self.has_feature("kernels")), lambda: make_statement("Note(sum);")),
            (
                0.2 + self.has_feature("refs"),
                lambda: make_statement(
                    "Swap(ref $, ref $);", self.generate_lvalue(type_, 0), self.generate_lvalue(type_, 0)
                ),
            ),
            (
                2 * is_shared * self.has_feature("refs"),
                lambda: make_statement(f"{self.generate_reference(type_)} = ref $;", self.generate_lvalue(type_, 1)),
            ),
            (2 * is_shared * self.has_feature("spans"), generate_span_statement),
            (0.4 * is_shared * self.has_feature("arrays"), generate_array_assignment),
            (2 * is_shared * self.has_feature("objects"), generate_box_assignment),
            (0.8 * self.has_feature("objects"), lambda: make_statement("Collect();")),
            (
                2 * self.has_feature("lists"),
                lambda: make_statement(
                    f"{self.generate_list(number)}[$] = $;", self.generate_index(0), self.generate_value(number, 1)
                ),
            ),
            (
                self.has_feature("lists") * (not self.counters),
                lambda: make_statement(f"{self.generate_list(number)}.Add($);", self.generate_value(number, 1)),
            ),
        )

    def _generate_loop(self, depth, jumps):
        """Return a random loop, nested at most `depth` levels, whose body may also use the outer `jumps`.

        Only its header modifies the counter, and its bound is at most about 140.
        """
        i, type_ = (
            f"i{len(self.locals)}",
            self.choose([foreach_loop for foreach_loop in self.types if foreach_loop != GENERIC]),
        )
        self.locals.append(Local(i, f"int {i} = 0;", f"sum += {i};" * (self.rng.random() < 0.3)))
        sequence = self.call_weighted_factory(
            (2, lambda: self.generate_array(type_)),
            (4 * self.has_feature("spans"), lambda: self.generate_span(type_)),
        )
        bound = self.choose(["n", "n", "8", "3", "130", *[f"{sequence}.Length"] * (4 * self.has_feature("arrays"))])
        self.counters.append(i)
        body = self.generate_block(depth - 1, [*jumps, _BREAK, _CONTINUE], provides=["loop"])
        self.counters.pop()
        headings = [
            *[f"for ({i} = 0; {i} < {bound}; {i}++)$"] * 5,
            f"for ({i} = 1; {i} <= {bound} - 2; {i} += {self.choose('123')})$",
            f"for ({i} = {bound} - 1; {i} >= 0; {i}--)$",
            f"for ({i} = n & 3; (uint){i} < (uint){bound}; {i}++)$",
            f"{i} = 0;\ndo$while (++{i} < {bound});",
            f"{i} = {bound};\nwhile ({i}-- > 0)$",
        ]
        foreach_loop = (
            f"{i} = -1;\nforeach (var e{i} in {sequence})\n{{\n{i}++;\n"
            f"{self.generate_checksum_update(type_).replace('$', f'e{i}')}$}}"
        )
        return make_node(STATEMENT, self.choose(headings + [foreach_loop] * (2 * self.has_feature("arrays"))), body)

    def _generate_try(self, depth, jumps):
        parts = [self.generate_block(depth - 1, jumps, 3)]
        catches, has_finally = self.choose([(1, False), (1, False), (2, False), (0, True), (1, True)])
        for number in range(catches):
            # C# rejects a catch clause that an earlier unfiltered clause makes unreachable.
            is_filtered = number < catches - 1 or self.rng.random() < 0.4
            test = make_node(FIXED, " when ($)", self.generate_condition(1)) if is_filtered else ""
            handler = self.generate_block(depth - 1, [*jumps, _RETHROW], 1, provides=["catch"])
            parts.append(make_node(FIXED, f"catch ({self.choose(_CAUGHT)})$$", test, handler))
        if has_finally:
            parts.append(make_node(FIXED, "finally$", self.generate_block(depth - 1, [], 1)))
        return make_node(STATEMENT, "try" + "$" * len(parts), *parts)

    def generate_entry_point(self):
        jumps = [make_node(STATEMENT, "return sum;")]
        body = (
            self._generate_loop(2, jumps)
            if self.has_feature("kernels")
            else self.generate_block(2 + self.has_feature("handlers"), jumps, 3)
        )
        calls = [self._generate_call_statement(callee) for callee in self.callees]
        # Values that were computed before a throw must also contribute to the checksum.
        is_guarded = self.rng.random() < 0.3
        template = "try\n{\n$$}\ncatch (Exception e) { sum += Bits(e); }" if is_guarded else "$$"
        first = self._generate_loop(1, []) if self.has_feature("arrays") else self._generate_simple_statement()
        whole = make_node(FIXED, f"{template}\n{'$' * len(calls)}\nEPILOGUE\nreturn sum;", first, body, *calls)
        return Method("Run", "public static long Run(long a, long b, int n)", tuple(self.locals), whole)

    def _generate_call_statement(self, callee):
        type_ = self.choose([candidate for candidate in self.types if callee.accepts_type(candidate)])
        type_ = type_ if callee.result == GENERIC else callee.result
        return make_node(STATEMENT, self.generate_checksum_update(type_), self.generate_call(callee, type_, 1))

    def generate_callee(self, name):
        result = GENERIC if GENERIC in self.types else self.choose(self.types)
        chosen = self.rng.choices(self.types, k=self.choose([1, 2, 2, 7]))
        parameters = [GENERIC] * (result == GENERIC) + [
            self.choose(["", "", "ref "]) + candidate for candidate in chosen
        ]
        names = [
            "t" if candidate == GENERIC and not number else f"p{number}" for number, candidate in enumerate(parameters)
        ]
        for type_, candidate in zip(parameters, names, strict=True):
            self.names.setdefault(type_.removeprefix("ref "), []).append(candidate)
        listed = "".join(f", {type_} {candidate}" for type_, candidate in zip(parameters, names, strict=True))
        inlining = self.choose(["", "[MethodImpl(MethodImplOptions.AggressiveInlining)] "])
        generic, constraint = ("<T>", " where T : IMix") if result == GENERIC else ("", "")
        heading = f"{inlining}static {result} {name}{generic}(long a, long b, int n{listed}){constraint}"
        early = make_node(STATEMENT, "return $;", self.generate_value(result, 0))
        body = make_node(
            FIXED, "$EPILOGUE\nNote(sum);\nreturn $;", self.generate_block(1, [early]), self.generate_value(result, 1)
        )
        return Callee(name, result, parameters), Method(name, heading, tuple(self.locals), body)


def generate_program(seed):
    rng, world = random.Random(seed), get_type_universe(seed)
    features = {feature for feature, likelihood in FEATURES.items() if rng.random() < likelihood}
    if rng.random() < _KERNEL_SHARE:
        features = {"kernels", "arrays"} | features & {"conversions", "refs", "spans"}
    features |= {"arrays"} if features & {"spans", "lists"} else set()
    # Limit the size, since compilation dominates the run time and most bugs reproduce in little code.
    while len(str(program := Program(seed, _generate_methods(rng, world, features)))) > MAX_CHARACTERS:
        pass
    return program


def _generate_methods(rng, world, features):
    types = [rng.choice(["int", "int", "long", "double"]), rng.choice(NUMBERS)]
    if "structs" in features:
        struct = rng.choice(list(world.structs))
        types += [struct, rng.choice(world.structs[struct])]
    types += [NODE] * bool(features & {"objects", "virtuals"})
    callees, methods = [], []
    if "calls" in features:
        is_generic = "generics" in features and any(candidate not in NUMBERS for candidate in types)
        # A lambda cannot capture a `ref` parameter.
        writer = StatementGenerator(rng, world, features - {"lambdas"}, types + [GENERIC] * is_generic, [])
        callee, method = writer.generate_callee("Callee")
        callees, methods = [callee], [method]
    return *methods, StatementGenerator(rng, world, features, types, callees).generate_entry_point()
