"""Prints diagnostics. They contain names from input files, so terminal control characters are escaped."""

import sys


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with each non-printable character escaped."""
    return (
        text
        if text.isprintable()
        else "".join([character if character.isprintable() else ascii(character)[1:-1] for character in text])
    )


def print_diagnostic(severity: str, message: object) -> None:
    print(f"{severity}: " + "\n".join(map(escape_control_characters, str(message).split("\n"))), file=sys.stderr)
