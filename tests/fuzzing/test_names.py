"""Names from an assembly are escaped in every generated output."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from domicile import Domain
from domicile.aot.exports import find_exports
from domicile.aot.output.header import generate_c_header
from domicile.cli import main
from domicile.ilasm import assemble
from domicile.ilasm.literals import format_identifier
from domicile.metadata import AssemblyFile
from domicile.typesystem.system import TypeSystem
from fuzzing import stress_inputs
from support.harness import run_domicile

NAMES = [
    *('x"""\nescaped()\n"""', "x\nescaped()", "*/ escaped( /*", "../../escaped", "\x1b[2Jescaped", "$(escaped)", "x\\"),
    *("-o", "@file", "{slot}", "lambda", "self", "int32_t", "NULL", "ширина", "высота", "\udcff"),
]
EXPORT = """
    .custom instance void [System.Runtime.InteropServices]System.Runtime.InteropServices.UnmanagedCallersOnlyAttribute
        ::.ctor() = { field string EntryPoint = string('exported') }"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    names = list(map(format_identifier, NAMES))
    numbers = ", ".join(f"int32 {name}" for name in names)
    fields = " ".join(f".field public int32 {name}" for name in names)
    types = [
        f"{namespace}.{name}" for type_name in names for namespace, name in (("Wide", type_name), (type_name, "C"))
    ]
    members = [f".method public instance void Take(class {type_name} {names[0]}) {{ ret }}" for type_name in types]
    members += [f".method public static void {name}() noinlining {{ ret }}" for name in names]
    members += [
        f".method public instance void Numbers({numbers}) {{ ret }}",
        f".method public static void Exported(valuetype Wide.S s, {numbers}) {{ {EXPORT} ret }}",
    ]
    declarations = [f".class public {type_name} extends {stress_inputs.OBJECT} {{ }}" for type_name in types]
    declarations += stress_inputs.make_struct("S", fields), stress_inputs.make_class("Members", "\n".join(members))
    code = " ".join(f"call void Wide.Members::{name}()" for name in names)
    path = tmp_path_factory.mktemp("names") / "Wide.dll"
    path.write_bytes(assemble(stress_inputs.make_program(code, "\n".join(declarations))))
    return path


@pytest.mark.usefixtures("toolchain")
def test_names_are_escaped_in_stubs_and_file_names(library, tmp_path):
    assert run_domicile("stubs", library, "-o", tmp_path / "a/b").stderr == ""
    files = {str(path.parent.relative_to(tmp_path / "a/b")): path.read_text() for path in tmp_path.rglob("*.*")}
    assert files.keys() == {"Wide", "self", "int32_t", "NULL", "ширина", "высота"}
    assert "Wide.ширина" in files["Wide"]
    for text in files.values():
        compile(text, "stub", "exec")  # Unlike `ast.parse`, `compile` detects duplicate parameter names.
        assert not any(isinstance(node, ast.Call) for node in ast.walk(ast.parse(text)))


@pytest.mark.parametrize("language", ["c", "c++"])
def test_names_are_escaped_in_c_header(library, system, language):
    context = TypeSystem(system.default_context.paths, system.default_context.framework).default_context
    text = generate_c_header("wide", find_exports(context.add_assembly(AssemblyFile.open(str(library)))))
    check = f"{text}\nchar has_every_field[sizeof(wide_S) == {4 * len(NAMES)} ? 1 : -1];\n"
    subprocess.run(["cc", "-fsyntax-only", "-Werror", "-x", language, "-"], input=check.encode(), check=True)


@pytest.mark.usefixtures("toolchain")
def test_names_are_escaped_in_llvm_ir_and_perf_map(library):
    command = sys.executable, "-m", "domicile", "run", "--perf-map", "--dump", "Wide.Program::Main", library
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        dump = process.stderr.read().decode()
    lines = (perf_map := Path(f"/tmp/perf-{process.pid}.map")).read_bytes().splitlines()
    perf_map.unlink()
    assert process.returncode == 0, dump
    assert "escaped" not in dump[dump.index("\ndefine ") :]
    assert all(int(line.split()[0], 16) and int(line.split()[1], 16) for line in lines)
    assert sum(b"Wide.Members::" in line for line in lines) == len(NAMES)


@pytest.mark.usefixtures("toolchain")
def test_unusual_names_work_in_python_classes(library):
    with Domain() as domain:
        assembly = domain.load(library)
        assert assembly.type("Wide.\udcff").__name__ == "\\udcff"
        assert [getattr(assembly.type("Wide.Members"), name)() for name in NAMES] == [None] * len(NAMES)


def test_names_are_escaped_in_error_messages(capsys):
    assert main(["dasm", "\x1b[2Jabsent.dll"]) == 1
    assert capsys.readouterr().err == "error: cannot read \\x1b[2Jabsent.dll: No such file or directory\n"
