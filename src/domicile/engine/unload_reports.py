"""The report of why a load context has not unloaded, as data, as text, and as SVG for a notebook."""

import dataclasses
import html
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

_LINE_PIXELS, _BOX_PIXELS, _CHARACTER_PIXELS = 24, 20, 7.3
_ROOT_COLOUR, _STEP_COLOUR, _PLUGIN_COLOUR = "#fde68a", "#f3f4f6", "#fecaca"


class PluginState(StrEnum):
    ACTIVE = auto()
    DRAINING = auto()  # The plugin accepts no new calls.
    IDLE = auto()  # All of the plugin's work has finished.
    UNREFERENCED = auto()  # No reference to the plugin remains.
    UNLOADED = auto()  # The plugin's memory has been released.


class RootKind(StrEnum):
    EVENT = auto()
    REFLECTION = auto()
    TIMER = auto()
    THREAD = auto()
    HANDLE = auto()
    CACHE = auto()
    FIELD = auto()
    LOCAL = auto()
    FINALIZER = auto()
    CONTEXT = auto()
    PYTHON = auto()


_ADVICE = {
    RootKind.EVENT: "remove the handler with -=, for example in the context's Unloading event",
    RootKind.REFLECTION: "drop this reflection object, and keep the member's name if you need it again",
    RootKind.TIMER: "dispose of the timer, or cancel the delay, before unloading",
    RootKind.THREAD: "signal the thread to leave this code, and wait for it",
    RootKind.HANDLE: "call Free on the GCHandle",
    RootKind.CACHE: "clear this cache, or give the plugin its own copy of the library that owns it",
    RootKind.FIELD: "set a field on this path to null, or remove the element",
    RootKind.LOCAL: "use the plugin in a method that returns before you wait for the unload",
    RootKind.FINALIZER: "let the finalizers finish: one of them may be blocked",
    RootKind.CONTEXT: "unload that context too",
    RootKind.PYTHON: "delete the references to this object in Python, or clear it",
}


@dataclass(frozen=True)
class Step:
    via: str
    """The field or element that leads here, such as `._items` or `[3].value`. It is empty next to the root."""
    target: str
    """The object's type, or in the last step the retained entity."""


@dataclass(frozen=True)
class Root:
    kind: RootKind
    name: str
    path: tuple[Step, ...] = ()
    stack: tuple[str, ...] = ()
    """The frames of a thread that is executing the plugin's code, innermost first."""
    count: int = 1
    """The number of equivalent paths."""
    handle: int = 0

    @property
    def advice(self) -> str:
        return _ADVICE[self.kind]

    def __str__(self) -> str:
        lines = [f"{step.via} -> {step.target}".lstrip() for step in self.path] + [
            f"at {frame}" for frame in self.stack
        ]
        others = f" (and {self.count - 1} more like it)" * (self.count > 1)
        return "\n    ".join([self.name + others, *lines, f"help: {self.advice}"])


@dataclass(frozen=True)
class UnloadReport:
    context: str
    state: PluginState
    roots: tuple[Root, ...] = ()

    @property
    def unloaded(self) -> bool:
        return self.state is PluginState.UNLOADED

    def as_dict(self) -> dict[str, Any]:
        roots = [dataclasses.asdict(root) | {"kind": root.kind.value, "advice": root.advice} for root in self.roots]
        return {"context": self.context, "state": self.state.value, "roots": roots}

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> UnloadReport:
        roots = [
            Root(
                RootKind(root["kind"]),
                root["name"],
                tuple([Step(**step) for step in root["path"]]),
                tuple(root["stack"]),
                root["count"],
                root["handle"],
            )
            for root in plain["roots"]
        ]
        return cls(plain["context"], PluginState(plain["state"]), tuple(roots))

    def _format_headline(self) -> str:
        if self.unloaded:
            return f"{self.context} has unloaded"
        return f"{self.context} has not unloaded" + (", since it is held by" if self.roots else f": it is {self.state}")

    def __str__(self) -> str:
        return "\n  ".join([self._format_headline(), *map(str, self.roots)])

    def _repr_svg_(self) -> str:
        # Depth, edge, label and colour.
        rows: list[tuple[int, str, str, str]] = [(0, "", self._format_headline(), "white")]
        for root in self.roots:
            steps = [*root.path, *[Step("calls", frame) for frame in reversed(root.stack)]]
            rows.append((0, "", root.name, _ROOT_COLOUR))
            for depth, step in enumerate(steps, 1):
                is_held = depth == len(root.path)
                rows.append((depth, step.via, step.target, _PLUGIN_COLOUR if is_held else _STEP_COLOUR))
            rows.append((0, "", f"help: {root.advice}", "white"))
        shapes, width = [], 0
        for number, (depth, edge, label, colour) in enumerate(rows):
            left, top = 4 + 16 * depth, 4 + number * _LINE_PIXELS
            box, size = left + int(len(edge) * _CHARACTER_PIXELS) + 6 * bool(edge), int(len(label) * _CHARACTER_PIXELS)
            if depth:
                shapes.append(f'<path d="M{left - 10} {top - 4}v14h8" fill="none" stroke="#6b7280"/>')
            shapes += (
                f'<rect x="{box}" y="{top}" width="{size + 10}" height="{_BOX_PIXELS}" rx="4" fill="{colour}"/>',
                f'<text x="{left}" y="{top + 14}" fill="#1d4ed8">{html.escape(edge)}</text>',
                f'<text x="{box + 5}" y="{top + 14}">{html.escape(label)}</text>',
            )
            width = max(width, box + size + 16)
        frame = f'width="{width}" height="{len(rows) * _LINE_PIXELS + 8}" font-family="monospace" font-size="12"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {frame} style="background:white">{"".join(shapes)}</svg>'
