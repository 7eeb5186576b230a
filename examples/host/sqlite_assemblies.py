"""The `assemblies` manager: put libraries in SQLite, and call a static method of the first from there.

python sqlite_assemblies.py Pricing.Engine.Version Pricing.dll Money.dll
"""

import sqlite3
import sys
from pathlib import Path

import domicile


class AssemblyStore:
    def __init__(self) -> None:
        # `provide` also runs on the program's threads, when they call Assembly.Load.
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        self.database.execute("CREATE TABLE assemblies (name TEXT PRIMARY KEY COLLATE NOCASE, content BLOB)")

    def add_assembly(self, path: Path) -> None:
        self.database.execute("INSERT INTO assemblies VALUES (?, ?)", (path.stem, path.read_bytes()))

    def provide(self, name: str, version: str | None, culture: str) -> bytes | None:
        row = self.database.execute("SELECT content FROM assemblies WHERE name = ?", (name,)).fetchone()
        return row and row[0]


class Host:
    assemblies = AssemblyStore()


type_name, _, method = sys.argv[1].rpartition(".")
for assembly_path in sys.argv[2:]:
    Host.assemblies.add_assembly(Path(assembly_path))
with domicile.Domain(host=Host) as domain:
    print(getattr(domain.load(Path(sys.argv[2]).stem).type(type_name), method)())
Host.assemblies.database.close()
