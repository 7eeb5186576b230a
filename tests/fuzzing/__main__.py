"""Run the user-facing commands on mutated files: `make fuzz`.

Each command must succeed, or fail with a message, in bounded time and memory. A round depends only on its campaign and
number, so `make fuzz ONLY="CAMPAIGN --first N --rounds 1"` reproduces it.
"""

import argparse
import fnmatch
import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import domicile
from domicile import cli
from domicile.shim.sdk import find_sdk
from fuzzing import mutators
from fuzzing.supervision import add_loop_watchdog, preload_modules, run_supervised_action
from support.harness import BUILD, TESTS, Toolchain

TIMEOUT_SECONDS = 20
COLD_TIMEOUT_SECONDS = 900  # The run on valid input may start with an empty cache.
FAILURES = BUILD.parent / "fuzzing"
RESPONSE_FILE = "# What to show\n--method 'Square::*'\n\"--no-source\" @more.rsp\n"
SETTINGS = {"System.GC.Server": False, "System.GC.HeapHardLimit": 1 << 30, "System.Globalization.Invariant": True}


def make_command_action(line):
    action = partial(cli.main, line.split())
    return add_loop_watchdog(action) if line.startswith("run") else action


def load_and_inspect_assembly():
    """Load Subject.dll, read the docstring of every member, and return an exit status."""
    try:
        with domicile.Domain() as domain:
            assembly = domain.load("Subject.dll")
            for name in assembly.type_names():
                try:
                    class_ = assembly.type(name)
                    for member in sorted(set(dir(class_)) - set(dir(domain.type("System.Object")))):
                        getattr(getattr(class_, member, None), "__doc__", None)
                except (domicile.Error, LookupError) as error:
                    print(f"{name}: {error}")
    except domicile.Error as error:
        print(f"error: {error}")
        return 1
    return 0


class Campaign(NamedTuple):
    file: str  # A glob pattern.
    mutator: Callable
    action: Callable
    rounds: int
    is_harmless: bool = False  # The output must not change.


_make_assembly_campaign = partial(Campaign, "Subject.dll", mutators.mutate_assembly)
CAMPAIGNS = {
    "assembly-dasm": _make_assembly_campaign(make_command_action("dasm Subject.dll -o out.il"), 2000),
    "assembly-native": _make_assembly_campaign(make_command_action("dasm Subject.dll --native -o out.il"), 300),
    "assembly-obfuscate": _make_assembly_campaign(make_command_action("obfuscate Subject.dll -o out.dll"), 2000),
    "assembly-verify": _make_assembly_campaign(make_command_action("verify Subject.dll"), 2000),
    "assembly-run": _make_assembly_campaign(make_command_action("run Subject.dll"), 400),
    "assembly-load": _make_assembly_campaign(load_and_inspect_assembly, 200),
    "assembly-stubs": _make_assembly_campaign(make_command_action("stubs Subject.dll -o stubs"), 200),
    "assembly-build": _make_assembly_campaign(make_command_action("build Subject.dll --kind object -o out.o"), 40),
    "pdb-dasm": Campaign("Subject.pdb", mutators.mutate_pdb, make_command_action("dasm Subject.dll -o out.il"), 1000),
    "pdb-run": Campaign("Subject.pdb", mutators.mutate_pdb, make_command_action("run Subject.dll"), 60),
    "text-asm": Campaign("features.il", mutators.mutate_text, make_command_action("asm features.il --debug"), 2000),
    "text-run": Campaign("calls.il", mutators.mutate_text, make_command_action("run calls.il"), 200),
    "deps-run": Campaign("Hello.deps.json", mutators.mutate_json, make_command_action("run Hello.dll"), 200),
    "config-run": Campaign("Hello.runtimeconfig.json", mutators.mutate_json, make_command_action("run Hello.dll"), 200),
    "response-dasm": Campaign("words.rsp", mutators.mutate_text, make_command_action("dasm @words.rsp"), 300),
    "cache-run": Campaign(
        "cache/*/units.sqlite", mutators.corrupt_file, make_command_action("run --tier 0 Hello.dll"), 40, True
    ),
    "image-run": Campaign("cache/*/images/*", mutators.corrupt_file, make_command_action("run Hello.dll"), 40, True),
}


def write_valid_inputs(directory):
    toolchain = Toolchain(find_sdk())
    target_assembly = toolchain.compile(Path(__file__).with_name("Subject.cs"))
    hello = toolchain.compile('System.Console.WriteLine("Hello");', name="Hello")
    for program in (target_assembly, hello):
        shutil.copytree(program.parent, directory, dirs_exist_ok=True)
    for name in ("ilasm/features.il", "il/calls.il", "il/checks.inc"):
        shutil.copy(TESTS / name, directory)
    shutil.copy(TESTS / "applications/layered/App.deps.json", directory / "Hello.deps.json")
    config = json.loads((directory / "Hello.runtimeconfig.json").read_text())
    config["runtimeOptions"] |= {"rollForward": "Major", "additionalProbingPaths": ["."], "configProperties": SETTINGS}
    (directory / "Hello.runtimeconfig.json").write_text(json.dumps(config))
    (directory / "words.rsp").write_text(RESPONSE_FILE)
    (directory / "more.rsp").write_text("Subject.dll")


def classify_failure(name, result, valid, directory):
    if result.is_crash and name in ("assembly-run", "text-run") and result.fault.startswith("a crash"):
        # Unverifiable code may crash, as on `dotnet`, but must not crash with `--deny unsafe`.
        program = "Subject.dll" if name == "assembly-run" else "calls.il"
        return run_supervised_action(
            make_command_action(f"run --deny unsafe {program}"), directory, COLD_TIMEOUT_SECONDS
        ).fault
    if CAMPAIGNS[name].is_harmless and result[:2] != valid[:2]:
        return result.fault or "output mismatch"
    return result.fault


def run_campaign(name, numbers, directory):
    """Run the rounds `numbers` of campaign `name` in `directory`, and return the failure count.

    Save the first input of each distinct failure.
    """
    campaign, faults, rejected_count, slowest, largest = CAMPAIGNS[name], {}, 0, 0, 0

    def run_action():
        if campaign.is_harmless:
            os.environ["DOMICILE_CACHE"] = str(directory / "cache")
        return campaign.action()

    if campaign.is_harmless:  # No image is saved for recently modified files.
        run_supervised_action(run_action, directory, COLD_TIMEOUT_SECONDS)
    valid = run_supervised_action(run_action, directory, COLD_TIMEOUT_SECONDS)
    assert not valid.fault, valid.output
    assert "error: " not in valid.output, valid.output
    (path,) = directory.glob(campaign.file)
    content = path.read_bytes()
    for number in numbers:
        path.write_bytes(corrupted := campaign.mutator(random.Random(f"{name} {number}"), content))
        result = run_supervised_action(run_action, directory, TIMEOUT_SECONDS + 2 * int(valid.seconds))
        rejected_count += result.status != valid.status
        slowest, largest = max(slowest, result.seconds), max(largest, result.peak_bytes)
        if fault := classify_failure(name, result, valid, directory):
            if fault not in faults:
                (failure_directory := FAILURES / f"{name}-{number}").mkdir(parents=True, exist_ok=True)
                (failure_directory / path.name).write_bytes(corrupted)
                (failure_directory / "output.txt").write_text(result.output)
                print(f"{name} {number}: {fault}; see {failure_directory}")
            faults.setdefault(fault, []).append(number)
    path.write_bytes(content)
    failure_count = sum(map(len, faults.values()))
    print(
        f"{name}: {len(numbers)} rounds, {rejected_count} refused, {failure_count} wrong; at most {slowest:.1f} s, "
        f"{largest >> 20} MB"
    )
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of campaigns: {', '.join(CAMPAIGNS)}")
    parser.add_argument("--rounds", type=int, help="in place of each campaign's own count")
    parser.add_argument("--first", type=int, default=0, help="the number of the first round")
    arguments = parser.parse_args()
    preload_modules()
    failure_count = 0
    for name in [name for pattern in arguments.patterns for name in fnmatch.filter(CAMPAIGNS, pattern)]:
        with tempfile.TemporaryDirectory(prefix="domicile-") as directory:
            write_valid_inputs(Path(directory))
            numbers = range(arguments.first, arguments.first + (arguments.rounds or CAMPAIGNS[name].rounds))
            failure_count += run_campaign(name, numbers, Path(directory))
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
