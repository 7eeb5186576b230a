"""The `domicile` command. Each subcommand is a module of this package with a `main(command_line) -> int`."""

import os
import sys
lazy import importlib
lazy from importlib.metadata import version

from domicile.errors import Error
lazy from domicile.cli.arguments import ArgumentReader, UsageError
lazy from domicile.cli.console import print_diagnostic
lazy from domicile.host.programs.image_launch import compute_program_key, resume_program
lazy from domicile.host.programs.jit_launch import attach_engine
lazy from domicile.shim.platforms import require_supported_platform

COMMANDS = {
    "run": "run a .NET program",
    "warm": "run a program, then optimise and store what was hot",
    "verify": "check that an assembly's IL is valid and type-safe",
    "build": "compile a program or a library to a native binary",
    "missing": "list the VM calls that a program can reach and Domicile lacks",
    "asm": "assemble IL text",
    "dasm": "show an assembly as IL text",
    "obfuscate": "rename what is private to an assembly",
    "stubs": "write .pyi files for an assembly",
    "frameworks": "list the .NET installations that can be found, or install one",
    "cache": "show or clear the compiled code",
}
_PORTABLE_COMMANDS = ("asm", "dasm", "frameworks", "obfuscate", "verify")  # These run no native code.
_SIGINT_STATUS, _SIGPIPE_STATUS = 130, 141  # 128 plus the signal number, as in a shell.


def main(arguments: list[str] | None = None) -> int:
    _reopen_closed_streams()
    argv = sys.argv[1:] if arguments is None else list(arguments)
    try:
        # Start a program's saved image before the rest of the command line's code is imported.
        is_plain_run = len(argv) > 1 and argv[0] == "run" and not argv[1].startswith(("-", "@"))
        if is_plain_run and (resumed_program := resume_program(compute_program_key(argv[1]), argv[2:])):
            return attach_engine(resumed_program)
        status = _run_command(argv)
        sys.stdout.flush()
        return status
    except Error as error:
        return _report_error(error)
    except OSError as error:
        _flush_or_drop_output()
        if isinstance(error, BrokenPipeError):  # A reader such as `head` may close the pipe early.
            return _SIGPIPE_STATUS
        return _report_error(
            Error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
        )
    except RecursionError:  # Each kind of nesting has its own limit, but a combination can still exceed Python's.
        return _report_error(Error("the input nests too deeply"))
    except MemoryError:
        return _report_error(Error("there is not enough memory"))
    except KeyboardInterrupt:
        return _SIGINT_STATUS


def _report_error(error: Error) -> int:
    print_diagnostic("error", error)
    return error.exit_status


def _flush_or_drop_output() -> None:
    """Flush stdout, or redirect it to /dev/null if the flush fails.

    The redirection prevents Python from retrying the flush at exit and printing a second error.
    """
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _reopen_closed_streams() -> None:
    """Open /dev/null for each closed standard stream, so that the next opened file does not take its descriptor."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            stream = open(os.devnull, "r+")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _run_command(argv: list[str]) -> int:
    command_line = ArgumentReader(argv)
    command = command_line.read_argument()
    if command in ("-h", "--help"):
        print(_format_overview())
        return 0
    if command == "--version":
        print("domicile", version("domicile"))
        return 0
    if command not in COMMANDS:
        problem = "no command was given" if command is None else f"unknown command {command!r}"
        raise UsageError(f"{problem}\n\n{_format_overview()}")
    if command not in _PORTABLE_COMMANDS:
        require_supported_platform()
    status: int = importlib.import_module(f"{__name__}.{command}").main(command_line)
    return status


def _format_overview() -> str:
    commands = "".join(f"  {name:12}{summary}\n" for name, summary in COMMANDS.items())
    hint = "`domicile COMMAND --help` describes a command. @FILE reads arguments from a file."
    return f"usage: domicile COMMAND ...\n\n{commands}\n{hint}"
