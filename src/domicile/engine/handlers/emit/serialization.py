"""Deserialises the messages that `corelib/emit/serialization.py` writes."""

import ctypes
from typing import Any

from domicile.corelib.emit.serialization import TAG_BITS, Message, Tag
from domicile.engine.driver import Engine
from domicile.engine.records import view_struct
from domicile.native.symbols import Symbol
from domicile.typesystem.layout import WORD_BYTES, align_up


class DecodedMessage:
    """The items of a message. A handle is decoded as its `Symbol`."""

    def __init__(self, engine: Engine, message: int) -> None:
        record = view_struct(Message, message)
        self.content = ctypes.string_at(record["words"], record["count"] * WORD_BYTES)
        self.items: list[Any] = []
        self.referenced_handles: list[Symbol] = []
        position = 0
        while position < len(self.content):
            word = int.from_bytes(self.content[position : position + WORD_BYTES], "little", signed=True)
            value, tag = divmod(word, 1 << TAG_BITS)
            position += WORD_BYTES
            if tag == Tag.NUMBER:
                self.items.append(value)
            elif tag in (Tag.HANDLE, Tag.REFERENCED):
                handle = Symbol(engine.get_symbol_name(engine.region.base + value))
                (self.items if tag == Tag.HANDLE else self.referenced_handles).append(handle)
            else:
                payload = self.content[position : position + value]
                self.items.append(payload.decode("utf-16-le", "surrogatepass") if tag == Tag.TEXT else payload)
                position += align_up(value, WORD_BYTES)
