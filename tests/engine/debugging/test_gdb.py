"""Debugging managed code with gdb."""

import re
import shutil
import sys

import pytest
from elftools.elf.elffile import ELFFile

from support.harness import TESTS, run_domicile, run_process

SOURCE = TESTS / "engine/debugging/Shop.cs"
LINES = {
    line.partition("// ")[2]: number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if "// " in line
}
RUN = [sys.executable, "-m", "domicile", "run"]
HOST = """
import sys, domicile
with domicile.Domain() as domain:
    plugin = domain.plugin(sys.argv[1])
    for _ in range(2):
        plugin.type("Store.Shop").Main()
        assert plugin.reload().unloaded
"""


def run_gdb(commands, *program):
    """Debug `program` with `commands`, and return gdb's output for each command.

    Markers in braces expand to line numbers.
    """
    arguments = ["-iex", "set auto-load off", "-iex", "set debuginfod enabled off", "-ex", "set breakpoint pending on"]
    titles = [line.strip() for line in commands.strip().splitlines()]
    for title in titles:
        arguments += ["-ex", r"echo \n@@\n", "-ex", title.partition("  #")[0].format_map(LINES)]
    result = run_process(
        "sh", "-c", 'exec "$@" 2>&1', "sh", "gdb", "-nx", "-batch", *arguments, "--args", *program, LC_ALL="C.UTF-8"
    )
    print(result.stdout)
    return dict(zip(titles, result.stdout.split("\n@@\n")[1:], strict=True))


def parse_stop_line(reply):
    return int(re.findall(r"^(\d+)\t", reply, re.MULTILINE)[-1])


def parse_managed_frames(reply):
    """Return the name and line number, or None, of each managed frame in `reply`."""
    matches = re.findall(r"^#\d+ +(?:0x\w+ in )?(\S+::[^ (]+).*?(?: at .*:(\d+))?$", reply, re.MULTILINE)
    return [(name, int(line) if line else None) for name, line in matches]


def parse_value(reply):
    return reply.strip().partition(" = ")[2]


@pytest.fixture(scope="module")
def embedded_pdb_program(toolchain):
    program = toolchain.compile(SOURCE, "-optimize-", "-debug:embedded")
    assert not program.with_suffix(".pdb").exists()
    return program


@pytest.fixture(scope="module", params=["jit", "aot"])
def gdb_transcript(request, toolchain, embedded_pdb_program, tmp_path_factory):
    program = [*RUN, "--debug", toolchain.compile(SOURCE, "-optimize-")]
    if request.param == "aot":
        program = [tmp_path_factory.mktemp("debug") / "shop"]
        assert run_domicile("build", "--debug", embedded_pdb_program, "-o", *program).status == 0
    commands = """
        break Shop.cs:{first}
        run
        next  # counts
        next  # cast
        next  # zero
        next  # for
        next  # add
        step  # into an interface's method, at its first call
        next  # in Cost
        backtrace  # in Cost
        print *this
        print *Name
        print Price.Rate
        set variable count = 4
        finish
        next  # for again
        next  # add again
        print total
        print i  # of the loop
        print *counts
        next  # for at its end
        next  # generic
        step  # into a generic method
        print calls
        finish  # from Last
        next  # try
        next  # refuse
        next  # past the throw
        next  # handler
        next  # after it
        print i  # of the handler
        break Shop.cs:{lambda}
        continue  # to the lambda
        backtrace  # through the framework
        print total  # captured
        info scope 'Store.Item::Cost'
        delete
        continue  # to the end
    """
    return run_gdb(commands, *program)


def test_gdb_breaks_and_steps_by_line(gdb_transcript):
    assert parse_stop_line(gdb_transcript["run"]) == LINES["first"]
    marks = {command: command.partition("# ")[2].split()[0] for command in gdb_transcript if command.startswith("next")}
    stops = {command: parse_stop_line(gdb_transcript[command]) for command, mark in marks.items() if mark in LINES}
    assert len(stops) == 12
    assert stops == {command: LINES[marks[command]] for command in stops}
    assert parse_stop_line(gdb_transcript["next  # past the throw"]) == LINES["catch"] + 1


def test_gdb_steps_into_calls(gdb_transcript):
    assert (
        parse_stop_line(gdb_transcript["step  # into an interface's method, at its first call"]) == LINES["in Cost"] - 1
    )
    assert parse_stop_line(gdb_transcript["step  # into a generic method"]) == LINES["in Last"] - 1


def test_gdb_shows_managed_frames(gdb_transcript):
    expected = [("Store.Item::Cost", LINES["in Cost"]), ("Store.Shop::Main", LINES["add"])]
    assert parse_managed_frames(gdb_transcript["backtrace  # in Cost"]) == expected
    first, *between, last = parse_managed_frames(gdb_transcript["backtrace  # through the framework"])
    assert (first[1], last) == (LINES["lambda"], ("Store.Shop::Main", LINES["lambda"] - 2))
    assert any(name.startswith("System.Collections.Generic.") for name, _ in between)


def test_gdb_prints_and_sets_variables(gdb_transcript):
    assert parse_value(gdb_transcript["print *this"]).endswith("Size = Large, Price = {Cents = 250, Rate = 0.5}}")
    assert parse_value(gdb_transcript["print *Name"]) == '{Length = 3, Text = u"thé"}'
    assert parse_value(gdb_transcript["print Price.Rate"]) == "0.5"
    assert parse_value(gdb_transcript["print *counts"]) == "{Length = 2, Items = {3, 1}}"
    assert parse_value(gdb_transcript["print calls"]).endswith(": 0")
    assert [parse_value(gdb_transcript[f"print i  # of the {scope}"]) for scope in ("loop", "handler")] == ["1", "9"]
    assert (
        parse_value(gdb_transcript["finish"].splitlines()[-1]) == parse_value(gdb_transcript["print total"]) == "1000"
    )
    assert parse_value(gdb_transcript["print total  # captured"]) == "1260"
    assert "1260\n" in gdb_transcript["continue  # to the end"]
    assert "exited normally" in gdb_transcript["continue  # to the end"]


def test_gdb_has_il_offset_labels(gdb_transcript):
    assert "Symbol IL_0001 is a label at address 0x" in gdb_transcript["info scope 'Store.Item::Cost'"]


def test_gdb_debugs_source_file_and_breaks_on_throw():
    commands = """
        tbreak Shop.cs:{in Last}
        break 'runtime runtime.exceptions.throw'
        run
        continue
        backtrace
        up
        print limit
    """
    replies = run_gdb(commands, *RUN, "--debug", SOURCE)
    # The breakpoint must not bind to `Main`, which is on a later line but is compiled first.
    assert parse_stop_line(replies["run"]) == LINES["in Last"]
    assert parse_managed_frames(replies["backtrace"]) == [
        ("Store.Shop::Refuse", LINES["throw"]),
        ("Store.Shop::Main", LINES["refuse"]),
    ]
    assert parse_value(replies["print limit"]) == "1001"


def test_release_build_without_pdb_has_il_offsets_and_arguments(toolchain):
    commands = "break Store.Item::Cost:IL_0000\nrun\nprint count"
    replies = run_gdb(commands, *RUN, "--debug", toolchain.compile(SOURCE, "-debug-"))
    assert parse_value(replies["print count"]) == "3"


def test_optimised_code_has_names_and_frames(toolchain):
    commands = "break 'runtime runtime.exceptions.throw'\nrun\nbacktrace"
    replies = run_gdb(commands, *RUN, "--gdb", toolchain.compile(SOURCE))
    assert parse_managed_frames(replies["backtrace"])[-1] == ("Store.Shop::Main", None)
    assert "start_thread" in replies["backtrace"]


def test_breakpoint_survives_plugin_reload(embedded_pdb_program, tmp_path):
    commands = (
        "set environment DOMICILE_DEBUG 1\nbreak Shop.cs:{print}\nrun\ncontinue\ninfo breakpoints\ncontinue  # end"
    )
    replies = run_gdb(commands, sys.executable, "-c", HOST, shutil.copy(embedded_pdb_program, tmp_path))
    assert parse_stop_line(replies["run"]) == parse_stop_line(replies["continue"]) == LINES["print"]
    assert replies["info breakpoints"].count("Store.Shop::Main") == 1
    assert "exited normally" in replies["continue  # end"]


def test_aot_binary_has_no_debug_info_by_default(embedded_pdb_program, tmp_path):
    assert run_domicile("build", embedded_pdb_program, "-o", tmp_path / "shop").status == 0
    with open(tmp_path / "shop", "rb") as file:
        binary = ELFFile(file)
        assert not binary.get_section_by_name(".debug_info")
        assert binary.get_section_by_name(".symtab").get_symbol_by_name("Store.Item::Cost")  # perf needs the symbol.
