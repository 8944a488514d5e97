"""The CPU time that Emberlet adds to a model's own, in every engine, task, handler style, format and protocol.

It needs Linux, and talks only to processes that it starts on loopback. See docs/performance.md.
"""

import argparse
import os
import random
import re
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # for its support package

from cases import CASES, uncovered
from edges import Cost, Edges
from inputs import Inputs
from models import MODELS

import conftest  # noqa: F401  (its variables keep libraries off the network)

parser = argparse.ArgumentParser("python benchmarks/width", description=__doc__)
parser.add_argument("pattern", nargs="?", default="", help="only the cases whose names match this expression")
parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the inputs (a new one)")
parser.add_argument("--worst", type=int, default=20, help="how many cases the table shows")
parser.add_argument("--models", type=Path, help="a folder that keeps the models for the next run")
args = parser.parse_args()
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

matching = [case for case in CASES if re.search(args.pattern, case.name)]
skipped = {case.model: lack for case in matching if (lack := MODELS[case.model].lacks)}
cases = [case for case in matching if case.model not in skipped]
small, large = Inputs(args.seed, large=False), Inputs(args.seed, large=True)
rows: list[tuple[float, str]] = []
failed = False


def milliseconds(cost: Cost | None, digits: int) -> str:
    return f"{cost.added * 1000:.{digits}f} | {cost.model * 1000:.{digits}f}" if cost else " | "


with ExitStack() as stack:
    work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder := (args.models or work / "models").resolve()).mkdir(parents=True, exist_ok=True)
    for name in (names := dict.fromkeys(case.model for case in cases)):
        if not (folder / name).exists():
            MODELS[name].write(folder / name)
    edges = Edges(folder, set(names), work, stack)
    for case in cases:
        try:
            few, many = edges.cost(case, case.body.encode(small), 10), edges.cost(case, case.body.encode(large), 1)
        except Exception as error:
            failed = True
            print(f"{case.name}: {error}", file=sys.stderr)
        else:
            rows.append((many.added, f"| {case.name} | {milliseconds(few, 2)} | {milliseconds(many, 0)} |"))
            print(rows[-1][1], file=sys.stderr)

print("| CPU ms | Small: added | Model | Large: added | Model |\n|---|---|---|---|---|")
print(*(line for _, line in sorted(rows, reverse=True)[: args.worst]), sep="\n")
print(f"\nThe worst {min(args.worst, len(rows))} of {len(rows)} cases, with --seed {args.seed}.")
for name, lack in skipped.items():
    print(f"Skipped {name}: {lack}.")
for row in uncovered():
    print(f"No case covers {row}.")
sys.exit(failed or bool(uncovered()))
