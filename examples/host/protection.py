"""A domain that may only read one directory, and a host that logs each denied access."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import domicile
from domicile.managers.protection import Access, AllowList


class LoggingAllowList(AllowList):
    def allows(self, access: Access) -> bool:
        if not (is_allowed := super().allows(access)):
            print("refused to", "write" if access.writes else "read", Path(access.target or "").name)
        return is_allowed


with tempfile.TemporaryDirectory() as directory:
    inbox = Path(directory, "inbox")
    inbox.mkdir()
    (inbox / "order.txt").write_text("3 apples")
    Path(directory, "salaries.txt").write_text("not for plugins")

    with domicile.Domain(deny="all", host=SimpleNamespace(protection=LoggingAllowList(read=[inbox]))) as domain:
        File = domain.type("System.IO.File")
        print(File.ReadAllText(inbox / "order.txt"))
        for operation, path in (File.ReadAllText, inbox / "../salaries.txt"), (File.Delete, inbox / "order.txt"):
            try:
                operation(path)
            except domicile.Denied:
                print("denied")
