"""The accessors of a symbol return the parts from which it was made."""

from domicile.engine.units.data import get_result_symbol
from domicile.linker.units import SELF
from domicile.native import symbols
from domicile.native.symbols import SymbolKind, get_symbol_key, get_symbol_kind


def test_symbol_splits_into_kind_and_keys():
    name = SymbolKind.THUNK.make_symbol("shuffle", "{shop}7", "2a").name
    assert get_symbol_kind(name) == SymbolKind.THUNK
    assert symbols.split_key(get_symbol_key(name)) == ["shuffle", "{shop}7", "2a"]
    assert symbols.has_multiple_keys(name)
    assert not symbols.has_multiple_keys(SymbolKind.TYPE.make_symbol("2a").name)


def test_self_reference_has_no_kind():
    assert get_symbol_kind(SELF) not in SymbolKind


def test_failure_message_may_contain_the_separator():
    name = SymbolKind.FAILURE.make_symbol("System.Exception", "a\0b").name
    assert symbols.split_first_key(get_symbol_key(name)) == ("System.Exception", "a\0b")


def test_query_key_ignores_the_version():
    name = symbols.append_key(get_result_symbol("find", ["la\0b", 3]).name, 7)
    assert symbols.parse_query_key(get_symbol_key(name)) == ("find", ["la\0b", 3])
