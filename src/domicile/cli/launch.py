"""Parses `[OPTIONS] APP [ARGS...]` and starts the program, for `run` and `warm`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from domicile.cli.arguments import ArgumentReader, UsageError
from domicile.shim.deny_list import CATEGORIES, parse_deny_list
from domicile.shim.run_options import GC_MODES, NAME_HASH_RANGE, RunOptions
lazy from domicile.cli.parser import Parser
lazy from domicile.host.programs.jit_launch import run_program


@dataclass(frozen=True)
class Option:
    """The command-line form of one field of `RunOptions`. It is a flag if `placeholder` is None."""

    field: str
    placeholder: str | None
    convert: Callable[[str], object]
    summary: str

    @property
    def flag(self) -> str:
        return "--" + self.field.replace("_", "-")

    @property
    def environment_variable(self) -> str:
        return f"DOMICILE_{self.field.upper()}"


@dataclass(frozen=True)
class LaunchRequest:
    path: str
    arguments: list[str]
    run_options: RunOptions


def _parse_binary_digit(text: str) -> int:
    if text not in ("0", "1"):
        raise ValueError("0 or 1")
    return int(text)


def _parse_gc_mode(text: str) -> str:
    if text not in GC_MODES:
        raise ValueError(" or ".join(GC_MODES))
    return text


def _parse_boolean(text: str) -> bool:
    return bool(_parse_binary_digit(text))


def _parse_report_format(text: str) -> str:
    if text not in ("text", "json"):
        raise ValueError("text or json")
    return text


def _parse_hash_range(text: str) -> tuple[int, int]:
    low, _, high = text.partition(":")
    if not (low.isdecimal() and high.isdecimal() and int(low) <= int(high) <= NAME_HASH_RANGE[-1]):
        raise ValueError(f"LOW:HIGH with 0 <= LOW <= HIGH <= {NAME_HASH_RANGE[-1]}")
    return int(low), int(high)


def _parse_deny_list(text: str) -> frozenset[str]:
    try:
        return parse_deny_list(map(str.strip, text.split(",")))
    except ValueError:
        raise ValueError(f"all, or a list of {', '.join(CATEGORIES)} and Namespace.Type::Method") from None


OPTIONS = (
    Option("gc", "|".join(GC_MODES), _parse_gc_mode, "short pauses and a small heap, or throughput"),
    Option("deny", "LIST", _parse_deny_list, f"deny all, or some of {','.join(CATEGORIES)}"),
    Option("tier", "0|1", _parse_binary_digit, "compile every method at this tier"),
    Option("dump", "PATTERN", str, "print the IL, IR, LLVM text and machine code of matching methods"),
    Option("log", None, _parse_boolean, "log each compilation and query"),
    Option("perf_map", None, _parse_boolean, "name methods for perf"),
    Option(
        "explain_unloads",
        "text|json",
        _parse_report_format,
        "at exit, report what retains each context that failed to unload",
    ),
    Option("gdb", None, _parse_boolean, "name methods for gdb"),
    Option("debug", None, _parse_boolean, "do not optimise the application, and tell gdb its lines and variables"),
    Option("optimize_only", "LOW:HIGH", _parse_hash_range, "optimise only methods whose names hash into this range"),
)


def launch_program(command: str, command_line: ArgumentReader, warm: bool) -> int:
    request = parse_launch_request(command, command_line)
    return run_program(request.path, request.arguments, request.run_options, warm)


def parse_launch_request(command: str, command_line: ArgumentReader) -> LaunchRequest:
    value_flags = {option.flag for option in OPTIONS if option.placeholder}
    option_arguments: list[str] = []
    while (argument := command_line.read_argument()) is not None and argument.startswith("-") and argument != "--":
        value = command_line.read_argument() if argument in value_flags else None
        option_arguments.append(argument if value is None else f"{argument}={value}")
    path = command_line.read_verbatim_argument() if argument == "--" else argument
    option_values = _parse_options(command, option_arguments) if option_arguments else {}
    if not path:
        raise UsageError(f"missing argument APP\nusage: {_format_usage(command)}")
    return LaunchRequest(path, command_line.read_remaining_verbatim(), _build_run_options(option_values))


def _parse_options(command: str, arguments: list[str]) -> dict[str, str | None]:
    parser = Parser(
        command,
        _format_usage(command),
        "APP is a .dll, .exe, .il or .cs file, and ARGS are passed to it unchanged. "
        "Each option can also be set in the environment, as in DOMICILE_TIER=0 or DOMICILE_PERF_MAP=1.",
    )
    for option in OPTIONS:
        if option.placeholder:
            parser.add_argument(option.flag, metavar=option.placeholder, help=option.summary)
        else:
            parser.add_argument(option.flag, action="store_const", const="1", help=option.summary)
    return vars(parser.parse_args(arguments))


def _build_run_options(option_values: dict[str, str | None]) -> RunOptions:
    """Return the run options from `option_values`, falling back to each option's environment variable."""
    values: dict[str, Any] = {}
    for option in OPTIONS:
        source, text = option.flag, option_values.get(option.field)
        if text is None:
            source, text = option.environment_variable, os.environ.get(option.environment_variable) or None
        if text is not None:
            try:
                values[option.field] = option.convert(text)
            except ValueError as error:
                raise UsageError(f"{source} takes {error}, not {text!r}") from error
    return RunOptions(**values)


def _format_usage(command: str) -> str:
    return f"domicile {command} [OPTIONS] APP [ARGS...]"
