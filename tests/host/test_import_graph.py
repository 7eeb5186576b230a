"""import-linter compares sibling modules only, so it misses a cycle through a package's `__init__.py`."""

from graphlib import TopologicalSorter

import grimp


def test_host_modules_have_no_import_cycle():
    graph = grimp.build_graph("domicile", cache_dir=None)
    modules = {"domicile.host", *graph.find_descendants("domicile.host")}
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules
