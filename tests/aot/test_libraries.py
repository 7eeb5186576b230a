"""C programs linked against AOT-compiled libraries."""

import pytest

from support.harness import TESTS, assert_error_exit, run_domicile, run_process, run_standalone

SOURCE_DIRECTORY = TESTS / "aot"
NAMES = {"shared": "lib{}.so", "static": "lib{}.a", "object": "{}.o"}
STRICT = ["-Wall", "-Wextra", "-Werror"]
LINKED_OUTPUT = "4000 7\n3 1099511627776 5 9\n0.7854 41\nHello, C\n-79\n100000\nexit\n0\n100000\n"


@pytest.fixture(scope="module")
def build_library(toolchain, build):
    def build_counter_library(name, kind):
        source = (SOURCE_DIRECTORY / "counter.cs").read_text().replace("counter_", f"{name}_")
        return build(toolchain.compile_library(source, name=name), NAMES[kind].format(name), "--kind", kind)[1]

    return build_counter_library


def compile_c_program(directory, *arguments):
    result = run_process("cc", *STRICT, "-o", directory / "main", *arguments)
    assert (result.status, result.stderr) == (0, "")
    return directory / "main"


@pytest.mark.parametrize("kinds", [("static", "object"), ("shared", "shared")], ids="+".join)
def test_two_libraries_link_into_one_program(build_library, tmp_path, kinds):
    paths = [build_library(name, kind) for name, kind in zip(("counter", "tally"), kinds, strict=True)]
    includes = [f"-I{path.parent}" for path in paths]
    search = [f"-Wl,-rpath,{path.parent}" for path in paths if path.suffix == ".so"]
    result = run_standalone(compile_c_program(tmp_path, SOURCE_DIRECTORY / "linked.c", *includes, *paths, *search))
    assert (result.status, result.stdout) == (0, LINKED_OUTPUT), result.stderr


def test_reloaded_library_has_fresh_state(build_library, tmp_path):
    result = run_standalone(
        compile_c_program(tmp_path, SOURCE_DIRECTORY / "loaded.c"), build_library("counter", "shared")
    )
    assert (result.status, result.stdout) == (0, "1 0 0 1 1\n" * 3 + "Hello, C\nexit\n1\n"), result.stderr


@pytest.mark.parametrize(
    ("names", "phrase"),
    [
        (["same", "same"], "are both exported as same"),
        (["a b"], "not a valid C identifier"),
        (["x_shutdown"], "itself"),
        (["free"], "needs from the C library"),
    ],
)
def test_invalid_exports_are_rejected(toolchain, tmp_path, names, phrase):
    methods = [
        f'[System.Runtime.InteropServices.UnmanagedCallersOnly(EntryPoint = "{name}")] static void M{number}() {{ }}'
        for number, name in enumerate(names)
    ]
    assembly = toolchain.compile_library(f"class Exports {{ {' '.join(methods)} }}")
    assert_error_exit(run_domicile("build", assembly, "--kind", "shared", "-o", tmp_path / "libx.so"), phrase)


def test_user_written_header_is_not_overwritten(toolchain, tmp_path):
    (tmp_path / "counter.h").write_text("int mine;")
    assembly = toolchain.compile_library(SOURCE_DIRECTORY / "counter.cs")
    assert_error_exit(run_domicile("build", assembly, "--kind", "static", "-o", tmp_path / "libcounter.a"), "counter.h")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine;"]


def test_record_requires_main_method(toolchain, tmp_path):
    assembly = toolchain.compile_library(SOURCE_DIRECTORY / "counter.cs")
    assert_error_exit(
        run_domicile("build", assembly, "--kind", "shared", "--record", "", cwd=tmp_path), "no Main method"
    )
