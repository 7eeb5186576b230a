"""The types that a run of consecutive seeds shares, and the source of an assembly of their programs."""

import random
from functools import cache
from pathlib import Path

from random_programs.trees import indent_source

SEEDS_PER_UNIVERSE = 200
INTEGERS = ["sbyte", "byte", "short", "ushort", "char", "int", "uint", "long", "ulong", "nint", "nuint"]
FLOATS = ["float", "double"]
NUMBERS = INTEGERS + FLOATS
NODE = "Node"

_PRELUDE = Path(__file__).with_name("prelude.cs").read_text()


class TypeUniverse:
    def __init__(self, number):
        rng = random.Random(f"world {number}")
        self.structs = {"Union": ["long", "int", "ushort", "sbyte"]}
        self._declared = [f"S{field}" for field in range(4)]
        for name in self._declared:
            kinds = [*NUMBERS, NODE, NODE, *self.structs]
            self.structs[name] = rng.choices(kinds, k=rng.randint(1, 5))
        pair = rng.choices([*NUMBERS, NODE, "S0"], k=2)
        self.structs[f"Pair<{', '.join(pair)}>"] = pair
        self.node_fields = ["int", "long", *rng.choices(NUMBERS, k=2), "S0"]
        self.types = [*NUMBERS, *self.structs, NODE]

    def format_conversion(self, type_, number):
        """Return a C# expression of `type_` computed from `number`, a non-constant `long` expression."""
        return f"({type_})({number})" if type_ in NUMBERS else f"World.Make{self.types.index(type_)}({number})"

    def _generate_factory(self, type_):
        if type_ in NUMBERS:
            value = f"({type_})x{' / 4' * (type_ in FLOATS)}"
        elif type_ == NODE:
            value = "(x & 3) == 0 ? new Node(x) : (x & 3) == 1 ? new Twig(x) : new Bud<int>(x, 4)"
        else:
            fields = [(index, field) for index, field in enumerate(self.structs[type_]) if field != NODE]
            settings = [f"F{index} = " + self.format_conversion(field, f"x + {index}") for index, field in fields]
            value = f"new() {{ {', '.join(settings)} }}"
        return f"public static {type_} Make{self.types.index(type_)}(long x) => {value};"

    def _generate_members(self, fields, mix):
        def generate_mix_step(name, type_):
            if type_ == NODE:
                return f"x += {name}?.F0 ?? 9;"
            if type_ in self.structs:
                return f"x += {name}.Mix(x);"
            return f"x = x * 31 + (long){name}; {name} += ({type_})(x & 63);"

        named = [(f"F{index}", type_) for index, type_ in enumerate(fields)]
        steps = " ".join(generate_mix_step(*field) for field in named)
        return [*[f"public {type_} {name};" for name, type_ in named], f"{mix} Mix(long x) {{ {steps} return x; }}"]

    def _generate_declarations(self):
        for name in self._declared:
            yield from (f"struct {name} : IMix", "{", *self._generate_members(self.structs[name], "public long"), "}")
        yield from ("class Node : IMix", "{", *self._generate_members(self.node_fields, "public virtual long"))
        yield "public Node Next;"
        yield "public Node(long x) { F0 = (int)x; F1 = x >> 1; }"
        yield "public virtual int Size => F0 & 7;"
        yield "public virtual Node Other() => this;"
        yield "public virtual T Pick<T>(T a, T b) => (F0 & 1) == 0 ? a : b;"
        fields = " + ".join(f"Bits(F{index}) * {2 * index + 3}" for index in range(len(self.node_fields)))
        yield f"public long Digest() => Size + (Next?.F1 ?? 1) + {fields};"
        yield from ("}", "static unsafe class World", "{", *map(self._generate_factory, self.types))
        resets = [f"Trace.Reset<{type_}>(&Make{index}, x);" for index, type_ in enumerate(self.types)]
        digests = [f"Trace.Digest<{type_}>();" for type_ in self.types]
        yield f"public static void Reset(long x) {{ {' '.join(resets)} }}"
        yield f"public static void Digest() {{ {' '.join(digests)} }}"
        yield "}"

    def generate_source(self, programs):
        """Return C# source that prints the index and the checksum of each of `programs`."""
        lines = []
        for number, program in enumerate(programs):
            lines += [f"static class P{number} // Seed {program.seed}", "{", str(program), "}"]
        lines += ["static unsafe class Program", "{", "static void Main(string[] args)", "{"]
        lines += ["Runner.IsTraining = args.Length > 0;"]
        lines += [f"Runner.Run({number}, &P{number}.Run);" for number in range(len(programs))]
        return _PRELUDE + indent_source("\n".join([*self._generate_declarations(), *lines, "}", "}"]))


_get_cached_universe = cache(TypeUniverse)


def get_type_universe(seed):
    return _get_cached_universe(seed // SEEDS_PER_UNIVERSE)
