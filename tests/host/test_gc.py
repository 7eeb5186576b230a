"""The `gc` manager, and the GC methods of `Domain`."""

from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.gc import GcManager
from support.managers import MB, open_managed_domain, run_example


class RecordingGcManager(GcManager):
    def __init__(self):
        self.allows_collections, self.size, self.collections = True, None, []

    def permit(self, generation):
        return self.allows_collections

    def nursery_size(self):
        return self.size

    def collected(self, collection):
        self.collections.append(collection)


@pytest.fixture(scope="module")
def managed_domain(toolchain):
    collector = RecordingGcManager()
    with open_managed_domain(toolchain, "Hogs", gc=collector) as (domain, hogs):
        yield domain, hogs, collector


def test_manager_can_deny_only_program_collections(managed_domain):
    domain, hogs, collector = managed_domain
    assert hogs.CollectionsAsked(3) == 3
    collector.allows_collections = False
    assert hogs.CollectionsAsked(3) == 0
    collector.collections.clear()
    domain.collect()
    domain.collect(full=False)
    assert [(collection.is_full, collection.cause) for collection in collector.collections] == [
        (True, "request"),
        (False, "request"),
    ]
    collector.allows_collections = True


def test_manager_sets_nursery_size(managed_domain):
    domain, hogs, collector = managed_domain
    for collector.size, min_count, max_count in [(MB, 35, 45), (4 * MB, 8, 12), (None, 1, 5)]:
        domain.collect()
        collector.collections.clear()
        hogs.Churn(40)
        assert min_count <= len(collector.collections) <= max_count


def test_reports_and_statistics_agree(managed_domain):
    domain, hogs, collector = managed_domain
    domain.collect()
    before = domain.gc_statistics()
    collector.collections.clear()
    hogs.Keep(20)
    domain.collect()
    after, reports = domain.gc_statistics(), collector.collections
    assert [collection.number for collection in reports] == list(range(before.collections + 1, after.collections + 1))
    assert after.full_collections - before.full_collections == sum(collection.is_full for collection in reports)
    assert after.pause - before.pause == pytest.approx(sum(collection.pause for collection in reports), abs=1e-6)
    assert 20 * MB < after.allocated - before.allocated < 21 * MB
    assert 20 * MB < reports[-1].live <= after.in_use <= reports[-1].committed
    assert reports[0].cause == "budget"


def test_invalid_nursery_size_raises_and_domain_recovers(managed_domain):
    _, hogs, collector = managed_domain
    collector.size = -1
    with pytest.raises(ValueError, match="number of bytes or None"):
        hogs.CollectionsAsked(1)
    collector.size = None
    assert hogs.CollectionsAsked(1) == 1


def test_manager_without_known_methods_raises_type_error():
    with pytest.raises(TypeError, match="permit, nursery_size, collected"):
        domicile.Domain(host=SimpleNamespace(gc=SimpleNamespace(on_collected=print)))


def test_gc_pauses_example_runs(toolchain, capsys):
    run_example("gc_pauses.py")
    count_line, pauses = capsys.readouterr().out.splitlines()
    assert count_line == "collections after GC.Collect: 0"
    assert 8 <= int(pauses.split()[0]) <= 11
