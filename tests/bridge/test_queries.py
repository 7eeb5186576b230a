"""The names that the bridge's query protocols declare resolve in a running domain."""

from typing import get_args

import pytest

from domicile.bridge.queries import LifecycleEntryPoint, RetentionEntryPoint


@pytest.mark.parametrize("entry_point_type", [LifecycleEntryPoint, RetentionEntryPoint])
def test_declared_entry_points_resolve(domain, entry_point_type):
    entry_offsets, _ = domain._bridge.queries.get_native_interface()
    declared_names = set(get_args(entry_point_type.__value__))
    assert declared_names
    assert declared_names <= entry_offsets.keys()
