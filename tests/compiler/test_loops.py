"""Loop versioning vectorises counted loops, and preserves each loop's results and exceptions."""

import random
import re

from support.harness import TESTS, assert_same_output, run_domicile

KERNELS = """
using System;
using System.Runtime.CompilerServices;
class Program
{
    sealed class Grid
    {
        public int Width = 8;
        public int[] Cells = new int[64];
        public int this[int x, int y] => Cells[y * Width + x];
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void KernelRow(double[] b, double[] c, int i, int k, int n)
    { for (int j = 0; j < n; j++) c[i * n + j] += 2 * b[k * n + j]; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void KernelSpan(ReadOnlySpan<float> a, Span<float> b, int n)
    { for (int i = 1; i < n; i++) b[i] = a[i - 1] + a[i]; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void KernelFields(Grid g, int[] row, int y) { for (int x = 0; x < g.Width; x++) row[x] += g[x, y]; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void KernelRectangle(int[,] m, int y, int n) { for (int x = 0; x < n; x++) m[y, x] += 3; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static unsafe void KernelPointers(int* a, int* b, int n) { for (int i = 0; i < n; i++) a[i] += b[i]; }
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void KernelPower(double[] a, double x) { for (int i = 0; i < a.Length; i++) a[i] *= Math.Pow(x, 1.5); }

    static unsafe void Main()
    {
        KernelPower(new double[4], 2);
        KernelPointers(null, null, 0);
        KernelRow(new double[4], new double[4], 1, 1, 2);
        KernelSpan(new float[4], new float[4], 4);
        KernelFields(new Grid(), new int[8], 1);
        KernelRectangle(new int[2, 2], 1, 2);
    }
}
"""

LIMITS = [
    "0",
    "1",
    "2",
    "7",
    "39",
    "40",
    "41",
    "-1",
    "-40",
    "int.MaxValue",
    "int.MaxValue - 1",
    "int.MinValue",
    "65536",
]
PRELUDE = """
using System;
class Box { public int[] Items = new int[40]; public int Shift; }
class Program
{
    static void Run(string name, Func<int[], int[], Box, int, int, int, long> loop, int p, int q, int r)
    {
        int[] a = new int[40], b = r == 7 ? a : r == 39 ? null : new int[41];
        for (int i = 0; i < a.Length; i++) a[i] = i * 7 % 40;
        var box = new Box { Shift = q };
        string outcome;
        try { outcome = loop(a, b, box, p, q, r).ToString(); }
        catch (Exception e) { outcome = e.GetType().Name; }
        long hash = box.Shift;
        foreach (int[] each in new[] { a, b, box.Items }) foreach (int x in each ?? a) hash = hash * 31 + x;
        Console.WriteLine($"{name} {p} {q} {r}: {outcome} {hash}");
    }
"""


def generate_loop(rng, name):
    """Return the C# source of a loop method `name`, generated at random with `rng`.

    Each iteration indexes by the counter, which bounds the loop.
    """
    choose = rng.choice
    step = choose(["i++", "i++", "i--", "i += 3", "i -= 2", "i += r | 1", "i += 1 << 30"])
    relation = choose([">", ">=", "!="] if "-" in step else ["<", "<", "<=", "!="])
    test = choose(["i {} q", "i {} a.Length", "(uint)i {} (uint)q", "i + 1 {} q", "i {} box.Shift", "(long)i {} q"])
    index = [
        "i",
        "i + 1",
        "i - r",
        "2 * i",
        "q - i",
        "i * r + 1",
        "k",
        "i + box.Shift",
        "a[i]",
        "(long)i + r",
        "i << 1",
    ]

    def generate_element():
        return f"{choose(['a', 'a', 'b', 'box.Items'])}[{choose(index)}]"

    statements = [
        f"sum += {generate_element()};",
        f"{generate_element()} = {generate_element()} + i;",
        f"{generate_element()} += k;",
        f"if (i > r) sum ^= {generate_element()};",
        f"if ({generate_element()} == 21) break;",
        f"sum += s[(int)({choose(index)})];",
        f"k += {choose(['1', '2', '-1', 'r'])};",
        choose(["box.Shift--;", "box.Items = a;", "b = a;", "sum *= 3;"]),
    ]
    body = " ".join([f"sum += a[{choose(['i', 'i', 'i - 1'])}];", *rng.sample(statements, rng.randint(1, 3))])
    loop = choose(["for (; {1}; {2}) {{ {0} }}", "do {{ {0} {2}; }} while ({1});"]).format(
        body, test.format(relation), step
    )
    start = "long sum = 0; int i = p, k = 0; Span<int> s = b;"
    return (
        f"static long {name}(int[] a, int[] b, Box box, int p, int q, int r) {{ {start} {loop} return sum + i + k; }}"
    )


def test_random_loops_match_dotnet(toolchain, on_dotnet):
    rng = random.Random(2027)
    names = [f"Loop{number}" for number in range(150)]
    cases = [(rng.choice(LIMITS[:6] * 3 + LIMITS), *rng.choices(LIMITS[:5] * 2 + LIMITS, k=2)) for _ in range(60)]
    table = ", ".join(f"({', '.join(case)})" for case in cases)
    runs = " ".join(f'Each("{name}", {name});' for name in names)
    source = "\n".join(
        [
            PRELUDE,
            *[generate_loop(rng, name) for name in names],
            f"static (int, int, int)[] cases = {{ {table} }};",
            "static void Each(string name, Func<int[], int[], Box, int, int, int, long> loop)",
            "{ foreach (var (p, q, r) in cases) Run(name, loop, p, q, r); }",
            f"static void Main() {{ {runs} }} }}",
        ]
    )
    program = toolchain.compile(source)
    assert_same_output(run_domicile("run", program), on_dotnet(program))


def test_long_or_shared_index_expression_matches_dotnet(toolchain, on_dotnet):
    steps = {"x += x - i;": 40, "y ^= y << 3;": 40, "x += 1;": 600}
    loops = [
        f"static int Loop{number}(int[] a) {{ int sum = 0; for (int i = 0; i < 5; i++) "
        f"{{ int x = i, y = a.Length; {step * count} sum += a[x] + a[y & 7] * i; }} return sum; }}"
        f"System.Console.WriteLine(Loop{number}([.. System.Linq.Enumerable.Range(0, 2000)]));"
        for number, (step, count) in enumerate(steps.items())
    ]
    program = toolchain.compile("\n".join(loops))
    assert_same_output(run_domicile("run", program), on_dotnet(program))


def test_load_is_not_hoisted_above_its_guard(toolchain):
    """Check that a load is not hoisted above the condition that guards it, as ECMA-335 I.12.6.7 requires.

    `dotnet` cannot be the reference, since its JIT reorders the volatile read in this program.
    """
    result = run_domicile("run", toolchain.compile(TESTS / "compiler/Hoisting.cs"))
    assert (result.status, result.stdout) == (0, "True\n-3 5\n"), result.stderr


def test_counted_loops_are_vectorised(toolchain):
    result = run_domicile("run", "--dump", "Program::Kernel", toolchain.compile(KERNELS))
    listings = re.split(r"^; ===== Program::", result.stderr, flags=re.MULTILINE)[1:]
    vectorised = {listing.split()[0]: "vector.body" in listing for listing in listings}
    assert vectorised == dict.fromkeys(re.findall(r"void (Kernel\w+)", KERNELS), True)
