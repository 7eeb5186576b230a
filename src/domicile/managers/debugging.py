"""The `debugging` manager, which supplies PDBs, names threads, and receives the program's `Debugger` calls."""

from typing import NamedTuple, Protocol


class Frame(NamedTuple):
    method: str
    file: str  # Without a PDB, the assembly's name in angle brackets.
    line: int  # 0 if unknown.


class Stack(NamedTuple):
    """The managed stack of one thread."""

    thread_id: int  # The `ManagedThreadId`, or 0 for a host thread that has not been assigned one.
    name: str | None
    frames: tuple[Frame, ...]  # The innermost first, and 200 at most.

    def __str__(self) -> str:
        title = f"thread {self.thread_id}" + (f" ({self.name})" if self.name else "")
        frame_lines = [
            f"   at {frame.method}" + (f" in {frame.file}:line {frame.line}" * bool(frame.line))
            for frame in self.frames
        ]
        return "\n".join([title, *frame_lines])


class DebuggingManager(Protocol):
    """The protocol of the `debugging` manager. Every method is optional."""

    def symbols(self, assembly: str, build: str) -> bytes | None:
        """Return the portable PDB of `assembly`.

        Return empty bytes to disable symbols, or None to use the embedded or adjacent PDB. `build` is the PDB's ID in
        hexadecimal. This method runs on the compiler's thread, and cannot call into the domain.
        """
        return None

    def name_task(self, thread_id: int, name: str | None) -> str | None:
        """Return the `Name` for the starting thread `thread_id`, or None to keep `name`. This runs on that thread."""
        return None

    def log(self, level: int, category: str | None, message: str | None) -> None:
        """Receive a `message`, with its `level` and `category`, from `Debugger.Log`, `Debug` or `Trace`.

        Defining this method makes `Debugger.IsLogging` true.
        """
        return

    def breakpoint(self, stack: Stack) -> None:
        """Handle a `Debugger.Break` call at `stack`. The calling thread blocks until this method returns.

        Defining this method makes `Debugger.IsAttached` true.
        """
        return
