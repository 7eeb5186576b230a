"""Stores the latest results of each section, with their measurement conditions."""

import json
import os
import platform
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

from measurement import BENCHMARKS_DIRECTORY, BenchmarkRunner, Row, Table

RESULTS_FILE = BENCHMARKS_DIRECTORY / "results.json"
_MAX_BACKGROUND_CPU_SHARE = 0.1


@dataclass
class Result:
    day: str
    machine: str
    is_quiet: bool  # Other processes used at most 10% of the CPU time.
    tables: list[Table]


def _get_background_cpu_seconds() -> float:
    user, nice, system, _, _, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def _describe_machine(bench: BenchmarkRunner) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    framework = Path(bench.sdk.reference_pack).name
    return f"{processor} ({os.cpu_count()} cores), .NET {framework}, Python {platform.python_version()}"


def run_section(section: Callable[[BenchmarkRunner], list[Table]], bench: BenchmarkRunner) -> Result:
    start, background_seconds = time.monotonic(), _get_background_cpu_seconds()
    tables = section(bench)
    seconds = time.monotonic() - start
    is_quiet = _get_background_cpu_seconds() - background_seconds <= _MAX_BACKGROUND_CPU_SHARE * seconds * (
        os.cpu_count() or 1
    )
    return Result(date.today().isoformat(), _describe_machine(bench), is_quiet, tables)


def load_results() -> dict[str, Result]:
    results = {name: Result(**fields) for name, fields in json.loads(RESULTS_FILE.read_text()).items()}
    for result in results.values():
        result.tables = [Table(**table | {"rows": [Row(**row) for row in table["rows"]]}) for table in result.tables]
    return results


def save_results(results: dict[str, Result]) -> None:
    text = json.dumps({name: asdict(result) for name, result in sorted(results.items())}, indent=1)
    RESULTS_FILE.write_text(
        re.sub(r'\{\s+"label".*?\}', lambda row: json.dumps(json.loads(row[0])), text, flags=re.S) + "\n"
    )
