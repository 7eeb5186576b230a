"""Tests of `domicile.clr`. They run in a subprocess, since it installs an import hook and a global domain."""

import sys

from support.harness import run_process

SCRIPT = """
import sys
import pytest
from domicile import clr
sys.path.append(sys.argv[1])
clr.AddReference("Shop")
import System
from Shop import Cart, IPricer, Till
from System.Collections.Generic import List
from System.IO import FileNotFoundException

with pytest.raises(FileNotFoundException):
    clr.AddReference("Absent")
assert (Cart().Owner, str(System.Text.StringBuilder("a")), clr.GetClrType(Cart).Name) == ("nobody", "a", "Cart")
assert {"System", "Shop"} <= set(clr.ListAssemblies())
assert clr.__version__.startswith("3.")
assert (cart := Cart()).__implementation__ is cart
marshal = System.Runtime.InteropServices.Marshal
block = marshal.AllocHGlobal(8)
assert (block + 4).ToInt64() == int(block) + 4 and block != System.IntPtr.Zero
marshal.FreeHGlobal(block)
assert List[clr.GetClrType(Cart)] is List[Cart]

clr.AddReference(sys.argv[2])
Defaults = clr.domain.type("Defaults")
assert Defaults.TryRead("key") == Defaults.TryRead("key", 0) == Defaults.TryRead("key", None) == (True, 7)
assert Defaults.TryRead("key", 0, 3) == Defaults.TryRead("key", fallback=3) == (True, 3)
assert Defaults.OutputFirst(5) == Defaults.OutputFirst(0, 5) == Defaults.OutputFirst(0, value=5) == 6

assert not clr.getPreload()
clr.setPreload(True)
import System.Buffers.Binary
assert "BinaryPrimitives" in vars(System.Buffers.Binary)

class Silent(IPricer):
    pass

for kinds, action in [
    ((IndexError, System.ArgumentOutOfRangeException), lambda: List[int]()[0]),
    ((TypeError, System.InvalidOperationException), lambda: List.Clear()),
    ((System.NotImplementedException,), lambda: Till.Quote(Silent())),
]:
    with pytest.raises(Exception) as caught:
        action()
    assert all(isinstance(caught.value, kind) for kind in kinds), caught.value

class Model(System.Object):
    total = 1

    @clr.clrmethod(str, [int, str], "Repeat")
    def repeat(self, count, text):
        return count * text

    @clr.clrproperty(int)
    def Total(self):
        return self.total

    @Total.setter
    def Total(self, value):
        self.total = value

type_ = (model := Model()).GetType()
type_.GetProperty("Total").SetValue(model, 5)
print(model.Total, type_.GetProperty("Total").GetValue(model), type_.GetMethod("Repeat").Invoke(model, [2, "ab"]))
"""


def test_clr_module_follows_pythonnet_conventions(library, members_library):
    result = run_process(sys.executable, "-c", SCRIPT, str(library.parent), str(members_library))
    assert (result.status, result.stdout) == (0, "5 5 abab\n"), result.stderr
