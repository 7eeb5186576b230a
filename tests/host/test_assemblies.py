"""The `assemblies` manager."""

import shutil
from types import SimpleNamespace

import pytest

import domicile
from domicile.managers.assemblies import Folders
from support.managers import run_example

MONEY = "public static class Money {{ public static int Rate() => {}; }}"
PRICING = """
public static class Pricing
{
    public static int Price() => 100 * Money.Rate();
    public static string Find(string name) => System.Reflection.Assembly.Load(name).FullName;
}
"""


class AssemblyStore(dict):
    def __init__(self, **contents):
        super().__init__(contents)
        self.requests = []

    def provide(self, name, version, culture):
        self.requests.append((name, version, culture))
        return self.get(name)


def create_domain(store):
    return domicile.Domain(host=SimpleNamespace(assemblies=store))


@pytest.fixture(scope="module")
def files(toolchain):
    money, money_v2 = (toolchain.compile_library(MONEY.format(rate), name="Money") for rate in (1, 2))
    return SimpleNamespace(
        money=money, dearer=money_v2, pricing=toolchain.compile_library(PRICING, name="Pricing", references=[money])
    )


def test_manager_is_called_on_each_start_despite_image(files):
    for money, price in [(files.money, 100), (files.money, 100), (files.dearer, 200)]:
        store = AssemblyStore(Pricing=files.pricing.read_bytes(), Money=money.read_bytes())
        with create_domain(store) as domain:
            assert domain.load("Pricing").type("Pricing").Price() == price
        assert store.requests == [("Pricing", None, ""), ("Money", "0.0.0.0", "")]


def test_assembly_denied_by_manager_is_not_probed_on_disk(files, tmp_path):
    shutil.copy(files.money, tmp_path)
    store = AssemblyStore()
    with create_domain(store) as domain:
        pricing = domain.load(shutil.copy(files.pricing, tmp_path)).type("Pricing")
        missing = domain.type("System.IO.FileNotFoundException")
        with pytest.raises(missing, match="Money"):
            pricing.Price()
        with pytest.raises(missing, match="Nothing"):
            pricing.Find("Nothing, Version=1.2, Culture=de")
        assert store.requests[-1] == ("Nothing", "1.2", "de")
        with pytest.raises(domicile.Error, match="cannot find the assembly Nothing"):
            domain.load("Nothing")

        store["Other"] = files.dearer.read_bytes()
        with pytest.raises(
            domicile.Error, match=r"expected Other from the assemblies manager, but it returned Money 0\.0\.0\.0"
        ):
            pricing.Find("Other")

        store["Money"] = files.dearer.read_bytes()
        assert pricing.Find("Money").startswith("Money, Version=0.0.0.0")
        assert pricing.Price() == 200


def test_failed_load_can_be_retried(files):
    store = AssemblyStore(Pricing=files.pricing.read_bytes(), Money=b"no assembly")
    with create_domain(store) as domain:
        with pytest.raises(domicile.BadImage, match="the assemblies manager's result for Money"):
            domain.load("Pricing")
        store["Money"] = files.money.read_bytes()
        assert domain.load("Pricing").type("Pricing").Price() == 100


def test_directories_are_searched_in_order_without_path_traversal(files):
    directories = Folders(files.pricing.parent, files.dearer.parent, files.money.parent)
    assert directories.provide("Money", None, "") == files.dearer.read_bytes()
    assert directories.provide("Money", None, "de") is None
    assert Folders(files.pricing.parent).provide(f"../{files.money.parent.name}/Money", None, "") is None


def test_sqlite_assemblies_example_runs(files, capsys):
    run_example("sqlite_assemblies.py", "Pricing.Price", files.pricing, files.money)
    assert capsys.readouterr().out == "100\n"
