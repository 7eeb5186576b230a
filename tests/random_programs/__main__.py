"""Compare random programs with `dotnet`, and write each failing program, minimized, under build/random-programs."""

import argparse
import sys
from itertools import groupby

from domicile.shim.sdk import find_sdk
from random_programs.generator import generate_program
from random_programs.oracle import MODES, Oracle
from random_programs.shrinker import shrink_program
from random_programs.type_universe import get_type_universe
from support.harness import BUILD


def save_minimized_program(oracle, difference):
    def select_failing_programs(programs):
        return [difference.program for difference in oracle.find_differences(programs, [difference.mode])]

    program = shrink_program(difference.program, select_failing_programs)
    path = BUILD.with_name("random-programs") / f"{difference.mode}-{program.seed}.cs"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(get_type_universe(program.seed).generate_source([program]))
    print(f"{program}is in {path}", flush=True)


def main():
    parser = argparse.ArgumentParser("random_programs", description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--no-shrinking", action="store_true")
    arguments = parser.parse_args()
    oracle, differences = Oracle(find_sdk()), []
    for _, seeds in groupby(range(arguments.first, arguments.first + arguments.count), get_type_universe):
        programs = [generate_program(seed) for seed in seeds]
        new_differences = oracle.find_differences(programs, arguments.modes)
        print(
            f"seeds {programs[0].seed} to {programs[-1].seed}, {' '.join(arguments.modes)}: {len(new_differences)} "
            f"differences"
        )
        for program, mode, symptom in new_differences:
            print(f"  seed {program.seed}, {mode}: {symptom}")
        sys.stdout.flush()
        differences += new_differences
    for difference in (
        {} if arguments.no_shrinking else {difference.program.seed: difference for difference in differences}.values()
    ):
        save_minimized_program(oracle, difference)
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())
