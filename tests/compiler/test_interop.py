"""The programs in interop/ call a C library, and must have the same output on Domicile and on `dotnet`."""

import shutil
import signal

import pytest

from support.harness import TESTS, assert_same_output, run_domicile, run_process

SOURCE_DIRECTORY = TESTS / "interop"


@pytest.fixture(scope="module")
def install_program(toolchain, tmp_path_factory):
    """A function that compiles a program and copies it next to libprobe.so."""
    directory = tmp_path_factory.mktemp("interop")
    built = run_process(
        "cc", "-O2", "-shared", "-fPIC", "-pthread", "-o", directory / "libprobe.so", SOURCE_DIRECTORY / "probe.c"
    )
    assert built.status == 0, built.stderr

    def compile_and_copy_program(source):
        program = toolchain.compile(source)
        shutil.copytree(program.parent, directory, dirs_exist_ok=True)
        return directory / program.name

    return compile_and_copy_program


@pytest.mark.parametrize("source", sorted(SOURCE_DIRECTORY.glob("*.cs")), ids=lambda source: source.stem)
def test_interop_program_matches_dotnet(source, mode, install_program, toolchain):
    program = install_program(source)
    expected = toolchain.run_dotnet(program)
    assert expected.status == 0, expected.stderr
    assert_same_output(run_domicile("run", *mode, program), expected)


def make_program_source(members, body):
    return (
        f"using System; using System.Runtime.InteropServices; class P {{ {members} static void Main() {{ {body} }} }}"
    )


def test_variadic_callee_receives_float_arguments(install_program):
    """Check that a variadic C function receives its floating-point arguments.

    `dotnet` does not set the AL register, so its result cannot serve as the reference.
    """
    declaration = '[DllImport("probe")] static extern double sum_of(int count, double a, double b);'
    result = run_domicile(
        "run", install_program(make_program_source(declaration, "Console.Write(sum_of(2, 1.5, 40.5));"))
    )
    assert (result.status, result.stdout) == (0, "42")


def test_exception_does_not_cross_foreign_frames(install_program):
    """Check that an exception that reaches a C frame aborts the process.

    .NET leaves this behaviour undefined on Unix.
    """
    members = 'delegate int F(int x); [DllImport("probe")] static extern int call(F f, int x);'
    program = install_program(
        make_program_source(members, 'try { call(x => throw new Exception("lost"), 1); } catch { }')
    )
    result = run_domicile("run", program)
    assert result.status == 128 + signal.SIGABRT
    assert "System.Exception: lost" in result.stderr


def test_failed_delegate_entry_allocation_throws_and_can_be_retried(install_program):
    """Check that a failed allocation of a delegate entry throws `OutOfMemoryException`, and that a retry succeeds.

    The failure must not terminate the host process. `dotnet` allocates its entries without a file, so the file size
    limit does not affect it and it cannot serve as the reference.
    """
    members = """
        const int FileSize = 1;
        [DllImport("libc")] static extern int getrlimit(int resource, long[] limits);
        [DllImport("libc")] static extern int setrlimit(int resource, long[] limits);
        delegate int F(int x); [DllImport("probe")] static extern int call(F f, int x);
        static string Try(F f) { try { return "" + call(f, 1); } catch (OutOfMemoryException) { return "refused"; } }"""
    body = """
        long[] usual = new long[2]; getrlimit(FileSize, usual); Marshal.PrelinkAll(typeof(P));
        setrlimit(FileSize, [0, usual[1]]); string first = Try(x => 0); setrlimit(FileSize, usual);
        Console.Write($"{first} {Try(x => 0)}");"""
    result = run_domicile("run", "--tier", "0", install_program(make_program_source(members, body)))
    assert (result.status, result.stdout) == (0, "refused 0"), result.stderr
