"""Redirects `Console.Out` and `Console.Error` to the current `sys.stdout` and `sys.stderr`."""

import sys
from typing import Any

lazy from domicile.bridge.protocols import ClassSource

_HIGH_SURROGATES = "\ud800", "\udbff"


def redirect_console(bridge: ClassSource) -> None:
    class ConsoleWriter(bridge.get_core_class("System.IO.TextWriter")):  # type: ignore[misc]
        __namespace__ = "Domicile"
        _clr_overrides = ("Write(Char)", "Write(String)", "Write(Char[],Int32,Int32)", "Flush", "Encoding")

        def __init__(self, stream: str) -> None:
            self._stream, self._pending_surrogate = stream, ""

        @property
        def Encoding(self) -> Any:  # noqa: N802
            return bridge.get_core_class("System.Text.Encoding").UTF8

        def Write(self, text: Any, *index_and_count: int) -> None:  # noqa: N802
            text = self._pending_surrogate + (
                str(bridge.get_core_class("System.String")(text, *index_and_count)) if index_and_count else text or ""
            )
            # A surrogate pair may be split across two calls.
            self._pending_surrogate = text[-1:] if _HIGH_SURROGATES[0] <= text[-1:] <= _HIGH_SURROGATES[1] else ""
            complete_text = (
                text.removesuffix(self._pending_surrogate)
                .encode("utf-16-le", "surrogatepass")
                .decode("utf-16-le", "replace")
            )
            if stream := getattr(sys, self._stream):
                stream.write(complete_text)

        def Flush(self) -> None:  # noqa: N802
            if stream := getattr(sys, self._stream):
                stream.flush()

    console = bridge.find_class("System.Console", "system.console")
    console.SetOut(ConsoleWriter("stdout"))
    console.SetError(ConsoleWriter("stderr"))
