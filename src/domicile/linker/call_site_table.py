"""The call site table of a unit, which maps each call to its IL offset and its chain of inlined methods."""

import struct
from collections.abc import Sequence

from domicile.linker.units import RelocationKind, Unit
from domicile.typesystem.layout import align_up

Frame = tuple[str, int]  # A method's handle symbol, or "" for the unit's root method, and an IL offset.

# As `CallSite` and `InlineFrame` declare them.
_WORD, _CALL, _FRAME = struct.Struct("<I"), struct.Struct("<II"), struct.Struct("<iii")


def append_call_site_table(unit: Unit, calls: Sequence[tuple[int, int]], sites: Sequence[Sequence[Frame]]) -> Unit:
    """Return `unit` with a call site table for `calls` appended.

    Each call is a pair of a code offset and an index into `sites`. Each site lists its frames, outermost first.
    """
    calls = [call for call, previous in zip(calls, [(0, -1), *calls], strict=False) if call[1] != previous[1]]
    if not calls:
        return unit
    start = align_up(len(unit.content), _WORD.size)
    first_frame = start + _WORD.size + len(calls) * _CALL.size
    frame_offsets: dict[tuple[Frame, ...], int] = {}
    frames, relocations = bytearray(), list(unit.relocations)

    def intern_frame_chain(chain: tuple[Frame, ...]) -> int:
        if chain not in frame_offsets:
            caller = intern_frame_chain(chain[:-1]) if len(chain) > 1 else None
            frame_offset = frame_offsets[chain] = first_frame + len(frames)
            method, il_offset = chain[-1]
            frames.extend(_FRAME.pack(0, il_offset, caller - frame_offset if caller else 0))
            if method:
                relocations.append((frame_offset, RelocationKind.RELATIVE.value, method, 0))
        return frame_offsets[chain]

    entries = [_CALL.pack(offset, intern_frame_chain(tuple(sites[site]))) for offset, site in sorted(calls)]
    code = _WORD.pack(start) + unit.content[_WORD.size :].ljust(start - _WORD.size, b"\0")
    content = b"".join([code, _WORD.pack(len(calls)), *entries, frames])
    return unit._replace(size=len(content), content=content, relocations=tuple(relocations))
