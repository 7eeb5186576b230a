"""Generators of IL programs that are large or deeply nested in one dimension. Each program exits with 0."""

OBJECT, VALUE = "[System.Runtime]System.Object", "[System.Runtime]System.ValueType"
CONSTRUCTOR = (
    ".method public specialname rtspecialname instance void .ctor() {{ ldarg.0 call instance void {}::.ctor() ret }}"
)
WORK = "call void Wide.Program::Work()"


def repeat_template(count, template):
    """Repeat `template` `count` times, replacing `{n}` with the index and `{next}` with the index plus 1."""
    return "\n".join(template.replace("{n}", str(n)).replace("{next}", str(n + 1)) for n in range(count))


def make_class(name, members="", base=OBJECT, more=""):
    return f".class public Wide.{name} extends {base} {more} {{ {CONSTRUCTOR.format(base)} {members} }}"


def make_struct(name, members, layout="sequential"):
    return f".class public {layout} sealed Wide.{name} extends {VALUE} {{ {members} }}"


def make_program(code, declarations=""):
    return f"""
        .assembly extern System.Runtime {{ }}
        .assembly Wide {{ }}
        {declarations}
        .class public Wide.Program extends {OBJECT} {{
          .field static int32 count
          .method public static void Work() noinlining {{ ret }}
          .method static void Main() {{ .entrypoint
            {code}
            ret
          }}
        }}"""


def make_newobj(name):
    return f"newobj instance void Wide.{name}::.ctor() pop"


def generate_instructions(count):
    return make_program(
        repeat_template(count // 4, "ldsfld int32 Wide.Program::count ldc.i4 {n} xor stsfld int32 Wide.Program::count")
    )


def generate_branches(count):
    return make_program(repeat_template(count, f"ldsfld int32 Wide.Program::count brtrue L{{n}} {WORK} L{{n}}:"))


def generate_loops(count):
    return make_program(repeat_template(count, f"L{{n}}: {WORK} ldsfld int32 Wide.Program::count brtrue L{{n}}"))


def generate_cases(count):
    targets = repeat_template(count, "L{n},").rstrip(",")
    return make_program(
        f"ldsfld int32 Wide.Program::count switch ({targets})" + repeat_template(count, f"L{{n}}: {WORK} ret")
    )


def generate_locals(count):
    return make_program(
        repeat_template(count, ".locals init (int32 v{n}) ldsfld int32 Wide.Program::count stloc v{n} br L{n} L{n}:")
    )


def generate_catches(count):
    return make_program(
        repeat_template(count, f".try {{ {WORK} leave L{{n}} }} catch {OBJECT} {{ pop leave L{{n}} }} L{{n}}:")
    )


def generate_filters(count):
    handler = "filter { pop ldc.i4.1 endfilter } { pop leave L{n} }"
    return make_program(repeat_template(count, f".try {{ {WORK} leave L{{n}} }} {handler} L{{n}}:"))


def generate_finallies(count):
    return make_program(
        repeat_template(count, f".try {{ {WORK} leave L{{n}} }} finally {{ {WORK} endfinally }} L{{n}}:")
    )


def generate_types(count):
    return make_program(make_newobj("C0"), repeat_template(count, make_class("C{n}")))


def generate_nested_types(count):
    inner = repeat_template(count, f".class nested public N{{n}} extends {OBJECT} {{ }}")
    return make_program(repeat_template(count, "ldtoken Wide.C/N{n} pop"), make_class("C", inner))


def generate_fields(count):
    code = repeat_template(count, "ldsfld int32 class Wide.C`1<int32>::f{n} pop")
    members = repeat_template(count, ".field public static int32 f{n}")
    return make_program(code, f".class public Wide.C`1<T> extends {OBJECT} {{ {members} }}")


def generate_explicit_fields(count):
    members = "\n".join(f".field [{8 * n}] public object f{n}" for n in range(count))
    return make_program(".locals init (valuetype Wide.S)", make_struct("S", members, "explicit"))


def generate_virtual_methods(count):
    members = repeat_template(count, ".method public virtual instance void M{n}() { ret }")
    return make_program(make_newobj("D"), make_class("C", members) + make_class("D", members, "Wide.C"))


def generate_interfaces(count):
    declared = repeat_template(
        count, ".class public interface abstract Wide.I{n} { .method public abstract virtual void M{n}() { } }"
    )
    members, listed = (
        repeat_template(count, ".method public virtual instance void M{n}() { ret }"),
        repeat_template(count, "Wide.I{n},"),
    )
    return make_program(make_newobj("C"), declared + make_class("C", members, more=f"implements {listed.rstrip(',')}"))


def generate_literals(count):
    return make_program(repeat_template(count, f'ldstr "{"text " * 20}{{n}}" pop'))


def generate_inheritance(depth):
    return make_program(
        make_newobj(f"C{depth}"), make_class("C0") + repeat_template(depth, make_class("C{next}", base="Wide.C{n}"))
    )


def generate_interface_inheritance(depth):
    chain = repeat_template(depth, ".class public interface abstract Wide.I{next} implements Wide.I{n} { }")
    first = ".class public interface abstract Wide.I0 { }"
    return make_program(make_newobj("C"), first + chain + make_class("C", more=f"implements Wide.I{depth}"))


def generate_struct_nesting(depth):
    chain = repeat_template(depth, make_struct("S{next}", ".field public valuetype Wide.S{n} inner"))
    code = f".locals init (valuetype Wide.S{depth}) ldloc.0 box Wide.S{depth} pop"
    return make_program(code, make_struct("S0", ".field public object last") + chain)


def generate_try_nesting(depth):
    labels = repeat_template(depth, "T{n}: nop") + f" {WORK} leave End "
    handlers = repeat_template(depth, "H{n}: pop leave End")
    clauses = [f".try T{depth - 1 - n} to H{n} catch {OBJECT} handler H{n} to H{n + 1}" for n in range(depth)]
    return make_program(f"{labels} {handlers} H{depth}: End: {' '.join(clauses)}")


def generate_sibling_catches(count):
    return make_program(
        f".try {{ {WORK} leave End }}" + repeat_template(count, f"catch {OBJECT} {{ pop leave End }}") + " End:"
    )


def generate_aliases(depth, meaning):
    return ".typedef int32 as A0\n" + repeat_template(depth, f".typedef {meaning} as A{{next}}")


def generate_struct_doubling(depth):
    chain = repeat_template(
        depth, make_struct("S{next}", ".field public valuetype Wide.S{n} a .field public valuetype Wide.S{n} b")
    )
    return make_program(
        make_newobj("C"),
        make_struct("S0", ".field public object last") + chain + make_class("C", f".field valuetype Wide.S{depth} s"),
    )


def generate_doubling_macros(depth):
    return (
        '#define M0 "nop"\n' + repeat_template(depth, '#define M{next} "M{n} M{n}"') + "\n" + make_program(f"M{depth}")
    )


# Typical sizes of large hand-written or generated code.
TYPICAL_SIZES = {
    generate_instructions: 10000,
    generate_branches: 1000,
    generate_loops: 100,
    generate_cases: 2000,
    generate_locals: 2000,
    generate_catches: 500,
    generate_filters: 500,
    generate_finallies: 500,
    generate_types: 1000,
    generate_nested_types: 1000,
    generate_fields: 2000,
    generate_explicit_fields: 2000,
    generate_virtual_methods: 1000,
    generate_interfaces: 300,
    generate_literals: 3000,
}

_GENERIC_INTERFACE = ".class public interface abstract Wide.I`1<T> implements"
_BOX = ".locals init (valuetype Wide.S`1<int32>) ldloc.0 box valuetype Wide.S`1<int32> pop"
# Definitions that depend on themselves, or on ever larger instantiations of themselves.
CYCLIC_DEFINITIONS = {
    "base": make_program(make_newobj("A"), make_class("A", base="Wide.B") + make_class("B", base="Wide.A")),
    "growing base": make_program(
        "ldtoken class Wide.A`1<int32> pop", ".class public Wide.A`1<T> extends class Wide.A`1<!0[]> { }"
    ),
    "interface": make_program(
        make_newobj("C"),
        f"{_GENERIC_INTERFACE} class Wide.I`1<!0> {{ }}" + make_class("C", more="implements class Wide.I`1<int32>"),
    ),
    "growing interface": make_program(
        make_newobj("C"),
        f"{_GENERIC_INTERFACE} class Wide.I`1<!0[]> {{ }}" + make_class("C", more="implements class Wide.I`1<int32>"),
    ),
    "struct": make_program(_BOX, make_struct("S`1<T>", ".field valuetype Wide.S`1<!0> inner")),
    "growing struct": make_program(_BOX, make_struct("S`1<T>", ".field valuetype Wide.S`1<!0[]> inner")),
    "constraint": make_program(
        "call void Loop<string, string>()",
        ".method static void Loop<(!!1) A, (!!0) B>() { ldc.i4.1 newarr !!0 call void Take(object[]) ret }"
        ".method static void Take(object[]) { ret }",
    ),
}
