"""A terminal progress indicator for the compilation in a first run."""

import os

_MIN_METHOD_COUNT = 50
_STANDARD_ERROR = 2


class ProgressIndicator:
    """A status text after the cursor. It is shown only during compilation, so it never mixes with the program's
    output.
    """

    def __init__(self) -> None:
        self._method_count = 0
        self._is_shown = False

    def show_status(self) -> None:
        self._method_count += 1
        if self._method_count > _MIN_METHOD_COUNT:
            self._is_shown = True
            # Line wrapping is disabled, since scrolling would invalidate the saved cursor position.
            self._write_to_terminal(
                f"\x1b7\x1b[?7l\x1b[2m compiling for the first time: {self._method_count} methods\x1b[?7h\x1b8"
            )

    def hide_status(self) -> None:
        if self._is_shown:
            self._is_shown = False
            self._write_to_terminal("\x1b[K")

    @staticmethod
    def _write_to_terminal(text: str) -> None:
        os.write(_STANDARD_ERROR, text.encode())

    @staticmethod
    def is_terminal_attached() -> bool:
        return os.isatty(_STANDARD_ERROR) and os.environ.get("TERM", "dumb") != "dumb"
