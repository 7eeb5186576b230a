"""Each VM call that CoreLib declares is implemented, or is listed as unimplemented with a reason."""

from fnmatch import fnmatchcase

import pytest

from domicile.compiler.intrinsic_registry import find_replacement
from domicile.compiler.pipeline import is_qcall
from domicile.corelib.unimplemented import NEVER_CALLED, UNSUPPORTED
from domicile.engine.registry import load_registrations
from domicile.metadata import schema
from domicile.metadata.flags import MethodImplAttributes

PATTERNS = [pattern for patterns in (UNSUPPORTED | NEVER_CALLED).values() for pattern in patterns]


@pytest.fixture(scope="module")
def unimplemented(system):
    load_registrations()
    methods = map(system.corelib.resolve_method, system.corelib.tables[schema.MethodDefRow].tokens)
    calls = [
        method for method in methods if method.row.impl_flags & MethodImplAttributes.INTERNAL_CALL or is_qcall(method)
    ]
    assert len(calls) > 500
    return [method for method in calls if not find_replacement(method)]


def matches_pattern(method, pattern):
    entry_point = method.pinvoke.import_name if method.pinvoke else ""
    return fnmatchcase(entry_point, pattern) or fnmatchcase(str(method), pattern)


def test_every_unimplemented_call_has_a_reason(unimplemented):
    assert [
        method for method in unimplemented if not any(matches_pattern(method, pattern) for pattern in PATTERNS)
    ] == []


def test_unimplemented_list_has_no_stale_entries(unimplemented):
    assert [
        pattern for pattern in PATTERNS if not any(matches_pattern(method, pattern) for method in unimplemented)
    ] == []
