"""An argument parser that raises `UsageError` instead of exiting."""

import argparse
from typing import NoReturn

from domicile.cli import COMMANDS
from domicile.cli.arguments import UsageError


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, usage: str | None = None, epilog: str | None = None) -> None:
        super().__init__(f"domicile {command}", usage, COMMANDS[command], epilog, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")
