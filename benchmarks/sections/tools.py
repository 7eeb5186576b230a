"""Compares the IL tools and the verifier with Mono's."""

import shutil
from collections.abc import Container
from pathlib import Path

from domicile.shim.application import resolve_application
from measurement import DOMICILE, BenchmarkError, BenchmarkRunner, CommandArgument, Table

_MONO_LIBRARY = Path("/usr/lib/mono/4.5/System.Xml.dll")
_PEERS = ("ikdasm", "ilasm", "pedump")
_VERIFY_EXIT_CODES, _PEDUMP_EXIT_CODES = (0, 1), (0, 2, 3)
# Mono's assembler rejects the IL of the real libraries.
_PLAIN_CLASS = """
    public class CN {
        string name = "classN";
        public int Sum(int[] items) { int sum = N; foreach (int item in items) sum += item * name.Length; return sum; }
        public string Show(object other) => other == null ? name : name + other.ToString();
    }
"""
_PLAIN_CLASSES = 1000


def measure_tools(bench: BenchmarkRunner) -> list[Table]:
    def time_peer(*command: CommandArgument, statuses: Container[int] = (0,)) -> float | None:
        try:
            return bench.run_command(*command, statuses=statuses).seconds
        except BenchmarkError:  # The peer rejects this input.
            return None

    def time_domicile(*arguments: CommandArgument, statuses: Container[int] = (0,)) -> float:
        return bench.run_command(*DOMICILE, *arguments, statuses=statuses).seconds

    def measure_round_trip(assembly: Path) -> None:
        peer = time_peer("sh", "-c", 'ikdasm "$0" > "$1"', assembly, their_text)
        table.add_row(f"`dasm` of {assembly.stem}", "s", peer, time_domicile("dasm", assembly, "-o", text))
        peer = time_peer("ilasm", "/dll", f"/output:{output}", their_text) if peer else None
        table.add_row(f"`asm` of {assembly.stem}", "s", peer, time_domicile("asm", text, "-o", output))

    def measure_verification(assembly: Path) -> None:
        peer = time_peer("pedump", "--verify", "code", assembly, statuses=_PEDUMP_EXIT_CODES)
        table.add_row(
            f"`verify` of {assembly.stem}", "s", peer, time_domicile("verify", assembly, statuses=_VERIFY_EXIT_CODES)
        )

    if missing := [peer for peer in _PEERS if not shutil.which(peer)]:
        raise BenchmarkError(f"Mono's {', '.join(missing)} must be installed")
    table, directory = Table("Mono's tool"), bench.create_directory()
    text, their_text, output = directory / "ours.il", directory / "theirs.il", directory / "out.dll"
    source = "".join(_PLAIN_CLASS.replace("N", str(number)) for number in range(_PLAIN_CLASSES))
    plain = bench.compile_text("Plain", source, "-target:library", "-debug-", "-unsafe-")
    framework = resolve_application(str(plain), lambda _: True).framework.directory
    measure_round_trip(plain)
    for assembly in (Path(bench.sdk.directory, "Newtonsoft.Json.dll"), Path(framework, "System.Private.CoreLib.dll")):
        measure_round_trip(assembly)
        table.add_row(f"`obfuscate` of {assembly.stem}", "s", None, time_domicile("obfuscate", assembly, "-o", output))
        measure_verification(assembly)
    measure_verification(_MONO_LIBRARY)
    return [table]
