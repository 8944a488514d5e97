"""Feeds atheris to the parsers that the project wrote. See docs/reliability.md.

Each `targets_*.py` here has `SEEDS`, which maps a function of bytes to examples of what it reads. The function may
return or raise EmberletError. Anything else, five seconds on one input, or 2 GB of memory is a finding.
"""

import argparse
import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent
WORK = HERE.parents[1] / ".tools/fuzz"
sys.path.append(str(HERE.parent))  # for the support package
os.environ.update(ORT_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")


def targets(areas):
    found = {}
    for area in areas:
        for function, seeds in import_module(f"targets_{area}").SEEDS.items():
            found[f"{area}.{function.__name__}"] = function, seeds
    return found


def fuzz(name, seconds):
    """Takes over the process."""
    import atheris

    with atheris.instrument_imports(include=["emberlet", "emberlet_packager"]):
        from emberlet.core.errors import EmberletError

        function, seeds = targets([name.partition(".")[0]])[name]

        def attempt(data):
            with suppress(EmberletError):
                function(data)

        (corpus := WORK / name).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
            attempt(seed)  # so that what it imports on first use is instrumented too
    limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=2048", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", *limits], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser("make fuzz ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="AREA[.TARGET]", help="all by default")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    parser.add_argument("--in-this-process", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.in_this_process:
        fuzz(args.in_this_process, args.seconds)
    wanted = args.names or [file.stem.removeprefix("targets_") for file in sorted(HERE.glob("targets_*.py"))]
    known = targets(dict.fromkeys(name.partition(".")[0] for name in wanted))
    if not (chosen := [name for name in known if name in wanted or name.partition(".")[0] in wanted]):
        parser.error(f"no such target; there are {', '.join(known)}")
    findings = 0
    for name in chosen:
        command = [sys.executable, HERE, "--in-this-process", name, "--seconds", str(args.seconds)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            findings += 1
            print(f"{name}: FAILED\n{done.stdout[-3000:]}\n{done.stderr[-1500:]}")
        else:
            print(f"{name}: {int(re.findall(r'executed_units: ([0-9]+)', done.stderr)[-1]):,} inputs", flush=True)
    return findings > 0


sys.exit(main())
