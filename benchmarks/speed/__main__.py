"""Measures Emberlet beside its peers. It needs Linux, wrk, Java and an idle machine. See docs/performance.md."""

import argparse
import json
import shutil
import sys

from contenders import CONTENDERS
from environments import WORK
from growth import growth
from measures import cold_starts, on_lambda, under_load
from report import draw_chart, tables
from results import Results
from table_measures import image_sizes, large_file, requests_served, starts
from targets import TABLE_MODELS

KINDS, PARTS = ("tiny", "text", "image"), ("cold", "lambda", "load", "growth", "tables", "files")

parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--models", nargs="+", choices=(*KINDS, *TABLE_MODELS), default=(*KINDS, *TABLE_MODELS))
parser.add_argument("--contenders", nargs="+", choices=[contender.name for contender in CONTENDERS])
parser.add_argument("--starts", type=int, default=9, help="rounds of each cold start")
parser.add_argument("--rounds", type=int, default=3, help="rounds of each load")
parser.add_argument("--seconds", type=int, default=3, help="the length of one")
parser.add_argument("--csv-mb", type=int, default=1000, help="the size of the file that `files` scores")
args = parser.parse_args()
kinds, table_kinds = ([kind for kind in args.models if kind in group] for group in (KINDS, TABLE_MODELS))
needs_java = kinds and {"cold", "load"} & {*args.parts}
if absent := [program for program in ("wrk", *["java"] * bool(needs_java)) if not shutil.which(program)]:
    sys.exit(f"install {' and '.join(absent)} first; on Debian: apt-get install wrk default-jre-headless")

chosen = [contender for contender in CONTENDERS if contender.name in (args.contenders or [contender.name])]
results = Results()
try:
    for kind in kinds if "cold" in args.parts else ():
        cold_starts(results, kind, chosen, args.starts)
    if "lambda" in args.parts:
        on_lambda(results, 5 * args.starts)
    for kind in kinds if "load" in args.parts else ():
        under_load(results, kind, chosen, args.rounds, args.seconds)
    if "growth" in args.parts:
        growth(results, args.rounds)
    for kind in table_kinds if "tables" in args.parts else ():
        starts(results, kind, -(-args.starts // 3))  # these take seconds, and vary less
        requests_served(results, kind, args.rounds, -(-args.seconds * 2 // 3))
        image_sizes(results, kind)
    for kind in table_kinds if "files" in args.parts else ():
        large_file(results, kind, args.csv_mb)
finally:
    (WORK / "results.json").write_text(json.dumps(results))
print(tables(results))
draw_chart(results, WORK / "chart.png")
print(f"Every value is in {WORK / 'results.json'}, beside chart.png", file=sys.stderr)
