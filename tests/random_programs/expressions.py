"""Generation of random expressions and the locals that they use."""

from random_programs.trees import Local, make_node
from random_programs.type_universe import FLOATS, INTEGERS, NODE, NUMBERS

EDGES = [
    1,
    -1,
    2,
    3,
    7,
    8,
    31,
    32,
    63,
    127,
    128,
    255,
    -128,
    32767,
    65535,
    2**31 - 1,
    -(2**31),
    2**32,
    2**63 - 1,
    -(2**63),
]
FLOAT_EDGES = [
    "0.0",
    "-0.0",
    "0.1",
    "-2.5",
    "1e10",
    "1e19",
    "4294967295.5",
    "-2147483648.5",
    "1e-40",
    "0.0 / 0",
    "1.0 / 0",
]
GENERIC = "T"  # The type parameter of a generic method. It implements IMix.


class ExpressionGenerator:
    """Generates expressions for one method, with parameters `long a`, `long b` and `int n`, and the local `long sum`.

    No node is a C# constant, since constant overflow is a compile error.
    """

    def __init__(self, rng, world, features, types, callees):
        self.rng, self.choose = rng, rng.choice
        self.type_universe, self.features, self.types, self.callees = world, features, types, callees
        self.locals = []
        self.names = {}  # Local and parameter names, by type.
        self.counters = []  # Counters of the enclosing loops.
        self.is_in_lambda = False

    def call_weighted_factory(self, *choices):
        """Call one factory of `choices`, which are (weight, factory) pairs. A weight may be 0."""
        return self.rng.choices([make for _, make in choices], [weight for weight, _ in choices])[0]()

    def has_feature(self, feature):
        return feature in self.features and not (self.is_in_lambda and feature in ("spans", "refs"))

    def choose_number_type(self):
        return self.choose([candidate for candidate in self.types if candidate in NUMBERS])

    def generate_literal(self, type_, edges=EDGES):
        if type_ in FLOATS:
            return f"({type_})({self.choose(FLOAT_EDGES)})"
        number = self.choose(edges)
        return f"unchecked(({type_})({number}L))"

    # Locals.

    def choose_local(self, type_, initial, epilogue, declared=None):
        """Return the name of an existing local of `type_`, or of a new one with the value `initial`.

        `declared` replaces `type_` in the declaration. `$` in `epilogue` expands to the name.
        """
        existing_names = self.names.setdefault(type_, [])
        if not existing_names or self.rng.random() < 0.3 / len(existing_names) ** 2:
            existing_names.append(name := f"v{len(self.locals)}")
            is_observed = self.rng.random() < 0.8
            declaration = f"{declared or type_} {name} = {initial};"
            self.locals.append(Local(name, declaration, epilogue.replace("$", name) * is_observed))
            return name
        return self.choose(existing_names)

    def generate_checksum_update(self, type_):
        if type_ in NUMBERS:
            return f"sum = sum * 31 + {'BitsOf' if type_ in FLOATS else '(long)'}($);"
        if type_ == NODE:
            return self.choose(["sum = sum * 31 + Bits($);", "sum = sum * 31 + $.F0;", "sum = sum * 31 + $.F1;"])
        return "sum = sum * 31 + Bits($);"

    def generate_initializer(self, type_):
        if type_ == GENERIC:
            return "t"
        if type_ == NODE:
            return self.choose(["new Node(a)", "new Twig(b)", "new Leaf(b)", "Shared<Node>.Value"])
        return self.choose(
            [
                self.type_universe.format_conversion(type_, self.choose(["a", "b", "a ^ b", "n"])),
                f"Shared<{type_}>.Value",
            ]
        )

    def generate_variable(self, type_):
        return self.choose_local(type_, self.generate_initializer(type_), self.generate_checksum_update(type_))

    def generate_array(self, type_):
        shared = f"Shared<{type_}>.Items"
        initial = self.choose([shared, shared, f"new {type_}[{self.choose(['8', '140', 'n'])}]"])
        if type_ == NODE and self.rng.random() < 0.2:
            initial = "new Twig[8]"
        epilogue = (
            f"foreach (var e in $) {self.generate_checksum_update(type_).replace('$', 'e')}" if type_ != NODE else ""
        )
        return shared if self.rng.random() < 0.15 else self.choose_local(f"{type_}[]", initial, epilogue)

    def generate_span(self, type_):
        shared = f"Shared<{type_}>.Items"
        initials = [shared, f"{shared}.AsSpan(1)", f"{shared}.AsSpan(3, 100)", f"new {type_}[8]"]
        initial = self.choose(initials + [f"stackalloc {type_}[{self.choose(['8', '140', 'n'])}]"] * (type_ in NUMBERS))
        epilogue = "foreach (var e in $) sum = sum * 31 + Bits(e);"
        return self.choose_local(f"Span<{type_}>", initial, epilogue, f"scoped Span<{type_}>")

    def generate_reference(self, type_):
        initial = f"ref Shared<{type_}>.{self.choose(['Value', 'Items[2]', 'Box.Value'])}"
        return self.choose_local(f"ref {type_}", initial, "", f"scoped ref {type_}")

    def generate_box(self, type_):
        initial = self.choose(
            [
                f"new({self.generate_initializer(type_)})",
                f"new({self.generate_initializer(type_)})",
                f"Shared<{type_}>.Box",
            ]
        )
        return self.choose_local(f"Box<{type_}>", initial, self.generate_checksum_update(type_).replace("$", "$.Value"))

    def generate_list(self, type_):
        return self.choose_local(f"List<{type_}>", f"new(Shared<{type_}>.Items)", "sum += $.Count + Bits($[2]);")

    # Lvalues.

    def generate_index(self, depth):
        if self.counters and self.rng.random() < 0.85:
            i, j = self.counters[-1], self.choose(self.counters)
            others = [f"{i} + 1", f"{i} - 1", f"{i} * 2", f"n - 1 - {i}", f"{i} + {j}", f"{i} + (int)a"]
            others += [f"{i} & 7", f"(n & 3) + {i} % 16", f"{i} >> 1", f"({i} + (int)b) & 63", f"(byte)({i} * 3) / 2"]
            return self.choose([i] * 11 + others)
        return self.call_weighted_factory(
            (6, lambda: str(self.rng.randrange(8))),
            (4 * (depth > 0), lambda: make_node("int", "($ & 7)", self.generate_value("int", depth - 1))),
            (0.4, lambda: "n"),
        )

    def _generate_wrapping_index(self):
        """Return a `long` index that is 0 on every other iteration, so it may be in range only at the loop's bounds."""
        return f"Doubled((long){self.counters[-1]} << 29 << 30)"

    def generate_element(self, type_, depth):
        kind, index = f"ref {type_}", self.generate_index(depth)
        return self.call_weighted_factory(
            (4, lambda: make_node(kind, f"{self.generate_array(type_)}[$]", index)),
            (8 * self.has_feature("spans"), lambda: make_node(kind, f"{self.generate_span(type_)}[$]", index)),
            (
                0.1 * bool(self.counters),
                lambda: make_node(kind, f"{self.generate_array(type_)}[{self._generate_wrapping_index()}]"),
            ),
            (0.5, lambda: make_node(kind, f"Shared<{type_}>.Grid[n & 1, $]", index)),
        )

    def _find_field_paths(self, fields, expected):
        for index, type_ in enumerate(fields):
            yield from [f".F{index}"] * (type_ == expected)
            yield from (
                f".F{index}{rest}"
                for rest in self._find_field_paths(self.type_universe.structs.get(type_, ()), expected)
            )

    def generate_lvalue(self, type_, depth):
        kind, structs = f"ref {type_}", self.type_universe.structs
        inside = [
            (candidate, path)
            for candidate in self.types
            for path in self._find_field_paths(structs.get(candidate, ()), type_)
        ]
        in_node = [*self._find_field_paths(self.type_universe.node_fields, type_), *[".Next"] * (type_ == NODE)]

        def generate_field():
            struct, path = self.choose(inside)
            return make_node(kind, f"${path}", self.generate_lvalue(struct, depth - 1))

        def generate_inline_element():
            eight = self.choose_local(f"Eight<{type_}>", "default", "sum = sum * 31 + Bits($[1]) + Bits($[7]);")
            return make_node(kind, f"{eight}[Id($)]", self.generate_index(0))

        is_shared = type_ != GENERIC  # Nothing resets the statics of other instantiations.
        return self.call_weighted_factory(
            (6, lambda: make_node(kind, self.generate_variable(type_))),
            (0.7 * is_shared, lambda: make_node(kind, f"Shared<{type_}>.Value")),
            (5 * bool(inside), generate_field),
            (
                is_shared * self.has_feature("arrays") * (12 if self.counters else 2),
                lambda: self.generate_element(type_, depth),
            ),
            (0.3 * self.has_feature("spans"), generate_inline_element),
            (3 * is_shared * self.has_feature("refs"), lambda: make_node(kind, self.generate_reference(type_))),
            (2 * is_shared * self.has_feature("objects"), lambda: make_node(kind, f"{self.generate_box(type_)}.Value")),
            (
                (1 if type_ == NODE else 4) * bool(in_node) * self.has_feature("objects"),
                lambda: make_node(kind, f"${self.choose(in_node)}", self.generate_value(NODE, depth - 1)),
            ),
        )

    # Values.

    def generate_value(self, type_, depth):
        def generate_operand(of=type_):
            return self.generate_value(of, depth - 1)

        def make_typed_node(template, *children):
            return make_node(type_, template, *children)

        if depth <= 0:
            return self.call_weighted_factory(
                (
                    8,
                    lambda: (
                        make_typed_node("$", self.generate_lvalue(type_, 0))
                        if type_ != NODE
                        else make_typed_node(self.generate_variable(NODE))
                    ),
                ),
                (type_ in NUMBERS, lambda: make_typed_node(f"Id({self.generate_literal(type_, [0, *EDGES])})")),
                (
                    2 * (type_ in NUMBERS and bool(self.counters)),
                    lambda: make_typed_node(f"(({type_}){self.counters[-1]})"),
                ),
            )
        generics = self.has_feature("generics")
        callees = [
            candidate
            for candidate in self.callees
            if candidate.result in (type_, GENERIC) and candidate.accepts_type(type_)
        ]
        return self.call_weighted_factory(
            (2, lambda: make_typed_node("$", self.generate_lvalue(type_, depth))),
            (12 * (type_ in NUMBERS), lambda: self._generate_number(type_, depth)),
            (8 * (type_ == NODE), lambda: self._generate_object(depth)),
            (
                2 * (type_ in self.type_universe.structs),
                lambda: make_typed_node(self.type_universe.format_conversion(type_, "$"), generate_operand("long")),
            ),
            (
                0.8,
                lambda: make_typed_node(
                    "($ ? $ : $)", self.generate_condition(depth - 1), generate_operand(), generate_operand()
                ),
            ),
            (0.5, lambda: make_typed_node("($ = $)", self.generate_lvalue(type_, 0), generate_operand())),
            (
                0.3 * (not self.has_feature("kernels")) + 2 * generics,
                lambda: make_typed_node(
                    f"{self.choose(['Id', 'Far', 'Boxed', 'Reboxed'])}<{type_}>($)", generate_operand()
                ),
            ),
            (0.5 * generics, lambda: make_typed_node("Read(in $)", self.generate_lvalue(type_, depth - 1))),
            (0.5 * generics * (type_ not in (NODE, GENERIC)), lambda: self._generate_nullable(type_, depth)),
            (
                0.4 * self.has_feature("virtuals"),
                lambda: make_typed_node(
                    f"$.Pick<{type_}>($, $)", generate_operand(NODE), generate_operand(), generate_operand()
                ),
            ),
            (self.has_feature("lambdas") and not self.is_in_lambda, lambda: self._generate_lambda(type_, depth)),
            (
                self.has_feature("lists") * 2 * (type_ in NUMBERS),
                lambda: make_typed_node(f"{self.generate_list(type_)}[$]", self.generate_index(0)),
            ),
            (4 * bool(callees), lambda: self.generate_call(self.choose(callees), type_, depth)),
        )

    def generate_call(self, callee, type_, depth):
        arguments = [self.generate_value("long", depth - 1)]
        for candidate in callee.parameters:
            expected = candidate.removeprefix("ref ")
            expected = type_ if expected == GENERIC else expected
            is_reference = candidate.startswith("ref ")
            arguments.append(
                make_node("", "ref $", self.generate_lvalue(expected, 0))
                if is_reference
                else self.generate_value(expected, 0)
            )
        name = f"{callee.name}<{type_}>" if callee.result == GENERIC else callee.name
        return make_node(type_, f"{name}($, b, n{', $' * len(callee.parameters)})", *arguments)

    def _generate_lambda(self, type_, depth):
        self.is_in_lambda = True
        body = self.generate_value(type_, depth - 1)
        self.is_in_lambda = False
        return make_node(type_, self.choose([f"Apply<{type_}>(() => $)", f"new Func<{type_}>(() => $)()"]), body)

    def _generate_nullable(self, type_, depth):
        maybe = make_node(
            "", f"($ ? ({type_}?)$ : null)", self.generate_condition(0), self.generate_value(type_, depth - 1)
        )
        template = self.choose(["($ ?? $)", f"(Far<object>($) as {type_}? ?? $)", "Far($).GetValueOrDefault($)"])
        return make_node(type_, template, maybe, self.generate_value(type_, 0))

    def _generate_object(self, depth):
        def make_factory(template, *types):
            return lambda: make_node(
                NODE, template, *[self.generate_value(candidate, depth - 1) for candidate in types]
            )

        extra = self.choose(self.types)
        return self.call_weighted_factory(
            (6, make_factory(f"((Node)new {self.choose(['Node', 'Twig', 'Leaf'])}($))", "long")),
            (1, make_factory(f"((Node)new Bud<{extra}>(a, $))", extra)),
            (1, make_factory("new Node(b) { Next = $ }", NODE)),
            (2, make_factory("$.Other()", NODE)),
            (1, make_factory("($.Next ?? $)", NODE, NODE)),
            (1, make_factory(f"($ as {self.choose(['Twig', 'Leaf'])} ?? $)", NODE, NODE)),
            (0.3, make_factory("((Node)(Twig)$)", NODE)),
        )

    def _generate_number(self, type_, depth):
        def make_factory(template, *types, is_checked=False):
            whole = f"{'checked' if is_checked else 'unchecked'}(({type_})({template}))"
            return lambda: make_node(type_, whole, *[self.generate_value(candidate, depth - 1) for candidate in types])

        def generate_mix_call():
            struct = self.choose([candidate for candidate in self.types if candidate not in NUMBERS])
            receiver, argument = self.generate_lvalue(struct, depth - 1), self.generate_value("long", 0)
            template = self.choose(["$.Mix($)", "Constrained(ref $, $)", "((IMix)$).Mix($)"])
            return make_node(type_, f"(({type_}){template})", receiver, argument)

        is_integer, checks = type_ in INTEGERS, self.has_feature("checks")
        operator, small = self.choose("+-*&|^" if is_integer else "+-*/"), self.choose([1, 2, 3, 5, 7, 8, 10, 64, 100])
        source = self.choose(NUMBERS) if self.has_feature("conversions") else self.choose_number_type()
        shift, function = self.choose(["<<", ">>", ">>>"]), self.choose(["Min", "Max"])
        return self.call_weighted_factory(
            (6, make_factory(f"$ {operator} $", type_, type_)),
            (3, make_factory(f"$ {operator} {self.generate_literal(type_)}", type_)),
            (0.7, make_factory("~$" if is_integer else "-$", type_)),
            (2 + 5 * self.has_feature("conversions"), make_factory("$", source)),
            (checks, make_factory("$", source, is_checked=True)),
            (checks * is_integer, make_factory(f"$ {self.choose('+-*')} $", type_, type_, is_checked=True)),
            (is_integer, make_factory(f"$ {shift} $", type_, "int")),
            (is_integer, make_factory(f"$ {shift} {self.choose([1, 3, 8, 31, 32, 63])}", type_)),
            (1, make_factory(f"$ {self.choose('/%')} ({type_}){small}", type_)),
            (0.2 + checks, make_factory(f"$ {self.choose('/%')} $", type_, type_)),
            (0.5 * is_integer, make_factory(f"$ {self.choose('/%')} ({type_})($ | ({type_})1)", type_, type_)),
            (0.5 * (type_ != "char"), make_factory(f"Math.{function}($, $)", type_, type_)),
            (0.4, lambda: make_node(type_, f"(${self.choose(['++', '--'])})", self.generate_lvalue(type_, 0))),
            (0.4, lambda: make_node(type_, f"(({type_})($ ? 1 : 0))", self.generate_condition(depth - 1))),
            (2.5 * any(candidate not in NUMBERS for candidate in self.types), generate_mix_call),
            (
                3 * self.has_feature("virtuals"),
                make_factory(self.choose(["$.Size", "$.Size", "$.Mix(b)", "((IMix)$).Mix(a)"]), NODE),
            ),
            (0.3 * self.has_feature("arrays"), lambda: make_node(type_, f"(({type_})Text[$])", self.generate_index(0))),
        )

    def generate_condition(self, depth):
        type_, relation = self.choose_number_type(), self.choose(["<", "<=", "==", "!=", ">", ">="])

        def make_factory(template, *types):
            return lambda: make_node("bool", template, *[self.generate_value(candidate, depth) for candidate in types])

        def make_logical_factory(template):
            return lambda: make_node(
                "bool", template, self.generate_condition(depth - 1), self.generate_condition(depth - 1)
            )

        return self.call_weighted_factory(
            (4, make_factory(f"{self.choose(['', '', '!'])}($ {relation} $)", type_, type_)),
            (1, make_factory(f"($ {relation} {self.generate_literal(type_)})", type_)),
            (2, make_factory("(((int)$ & 1) == 0)", type_)),
            (not self.has_feature("kernels"), make_factory("Note($)", "long")),
            (2 * (depth > 0), make_logical_factory(f"($ {self.choose(['&&', '||', '&', '^'])} $)")),
            (self.has_feature("objects"), make_factory("($ == $)", NODE, NODE)),
            (self.has_feature("virtuals"), make_factory(f"($ is {self.choose(['Twig', 'Leaf', 'Bud<int>'])})", NODE)),
            (0.4 * self.has_feature("virtuals"), make_factory("($.GetType() == typeof(Twig))", NODE)),
        )
