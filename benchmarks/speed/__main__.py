"""Measures Emberlet beside its peers. It needs Linux, wrk, Java and an idle machine. See docs/performance.md."""

import argparse
import shutil
import signal
import sys
import time
from contextlib import suppress

from contenders import CONTENDERS, CORES, DRAFTING, FASTAPIS, FRAMEWORKS, Contender
from environments import WORK, programs
from parts import KINDS, NAMES, parts, prepare
from report import draw_chart, markdown
from results import Results
from schedule import share
from table_contenders import TABLE_CONTENDERS
from targets import TABLE_MODELS

EVERYONE = [*dict.fromkeys(contender.name for contender in (*CONTENDERS, *TABLE_CONTENDERS))]
QUICK = {
    "minutes": 4.25,
    "parts": ("load", "cold", "lambda", "formats"),
    "contenders": [name for name in EVERYONE if name not in (*FRAMEWORKS, FASTAPIS[1], DRAFTING)],
}

parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
parser.add_argument("--quick", action="store_true", help="under five minutes: no frameworks, builds or table models")
parser.add_argument("--minutes", type=float, default=26.25, help="how long to take, once the peers are ready")
parser.add_argument("--parts", nargs="*", choices=NAMES, default=NAMES)
parser.add_argument("--models", nargs="+", choices=(*KINDS, *TABLE_MODELS), default=(*KINDS, *TABLE_MODELS))
parser.add_argument("--contenders", nargs="+", choices=EVERYONE, default=EVERYONE)
parser.add_argument("--csv-mb", type=int, default=1000, help="the size of the file that `files` scores")
parser.add_argument("--amend", action="store_true", help="keep the last run's figures for whatever this one leaves out")
if parser.parse_args().quick:
    parser.set_defaults(**QUICK)
args = parser.parse_args()

needed = ["wrk", "taskset", *["java"] * ("MMS" in args.contenders), *["bwrap"] * ("read" in args.parts)]
if absent := [program for program in needed if not shutil.which(program)]:
    sys.exit(f"install {' and '.join(absent)} first; on Debian: apt-get install wrk default-jre-headless bubblewrap")


def wanted(contender: Contender) -> bool:
    return contender.name in args.contenders


def measure(results: Results) -> None:
    chosen = [
        part
        for part in parts(results, wanted, args.csv_mb, quick=args.quick)
        if part.name in args.parts and part.kind in args.models
    ]
    if not chosen:
        return
    results.begin("preparing")
    prepare(results, chosen, lambda contender: wanted(contender) and "Emberlet" not in contender.name)
    started = time.monotonic()  # the peers' downloads take what they take
    with results.attempt("installing Emberlet"):
        programs("emberlet")
    prepare(results, chosen, lambda contender: wanted(contender) and "Emberlet" in contender.name, CORES)
    for place, part in enumerate(chosen):
        print(f"== {(time.monotonic() - started) / 60:.1f} minutes: {part.name} {part.kind}", file=sys.stderr)
        results.begin(f"{part.name} {part.kind}")
        with results.attempt("the whole part"):
            fraction = part.weight and part.weight / sum(later.weight for later in chosen[place:])
            part.measure(share(started + args.minutes * 60, fraction))


signal.signal(signal.SIGTERM, signal.default_int_handler)  # or paused servers would be left behind
WORK.mkdir(parents=True, exist_ok=True)
results = Results(WORK / "results.json", amend=args.amend)
with suppress(KeyboardInterrupt):  # what there is still gets its report
    measure(results)
print(report := markdown(results))
(WORK / "report.md").write_text(report)
draw_chart(results, WORK / "chart.png")
print(f"{WORK} has report.md, chart.png and every value in results.json", file=sys.stderr)
sys.exit(bool(results.failures))
