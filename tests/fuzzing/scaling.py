"""Measure how time and memory scale with input size: `make growth`, with `ONLY=catches` to select inputs.

Each ratio is the cost at ten times the typical size over the cost at the typical size, so 10 is linear. The cost of an
empty program is subtracted from both, and each is clamped to a measurable minimum.
"""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from domicile import cli
from fuzzing import stress_inputs
from fuzzing.supervision import preload_modules, run_supervised_action

COMMANDS = (
    "asm Wide.il",
    "dasm Wide.dll -o out.il",
    "obfuscate Wide.dll -o out.dll",
    "verify Wide.dll",
    "run Wide.dll",
)
MIN_SECONDS, MIN_BYTES = 0.02, 2 << 20
TIMEOUT_SECONDS = 120


def measure_commands(text, directory):
    """Run each of `COMMANDS` on the IL `text` in `directory`, and return the results.

    The code cache is first restored to its state after a run of the empty program.
    """
    (directory / "Wide.il").write_text(text)
    if (directory / "warm").exists():
        shutil.rmtree(directory / "cache")
        shutil.copytree(directory / "warm", directory / "cache")
    results = [run_supervised_action(partial(cli.main, line.split()), directory, TIMEOUT_SECONDS) for line in COMMANDS]
    for line, result in zip(COMMANDS, results, strict=True):
        if result.fault or (result.status and not line.startswith("verify")):
            print(f"{line} failed: {result.fault}\n{result.output[-1500:]}")
    return results


def format_growth_ratios(empty, usual, large):
    time = max(large.seconds - empty.seconds, MIN_SECONDS) / max(usual.seconds - empty.seconds, MIN_SECONDS)
    memory = max(large.peak_bytes - empty.peak_bytes, MIN_BYTES) / max(usual.peak_bytes - empty.peak_bytes, MIN_BYTES)
    return f"{time:.0f} / {memory:.0f} ({large.seconds:.1f} s)"


def main(names):
    preload_modules()
    print("| Shape | Usual size |", *[f"`{line.split()[0]}` |" for line in COMMANDS])
    print("|---" * (2 + len(COMMANDS)) + "|")
    with tempfile.TemporaryDirectory(prefix="domicile-") as name:
        directory = Path(name)
        os.environ["DOMICILE_CACHE"] = str(directory / "cache")
        measure_commands(stress_inputs.generate_catches(1), directory)
        shutil.copytree(directory / "cache", directory / "warm")
        empty = measure_commands(stress_inputs.make_program(""), directory)
        for shape, size in stress_inputs.TYPICAL_SIZES.items():
            if (title := shape.__name__.removeprefix("generate_")) in names or not names:
                ratios = map(
                    format_growth_ratios,
                    empty,
                    measure_commands(shape(size), directory),
                    measure_commands(shape(10 * size), directory),
                    strict=True,
                )
                print(f"| {title.replace('_', ' ')} | {size:,} |", *[f"{ratio} |" for ratio in ratios], flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
