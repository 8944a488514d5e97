"""`emberlet build`: a container image, made with no daemon and no root."""

import argparse
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emberlet.cli.model_options import add_model_options, overrides_from
from emberlet.core.errors import UsageError
from emberlet_packager.commands.compile_option import add_compile_option
from emberlet_packager.commands.stand_in_option import add_stand_in_option, stand_ins_from
from emberlet_packager.image.options import add_image_options, image_options
from emberlet_packager.image.reference import DOCKER_HUB, Reference

if TYPE_CHECKING:
    from emberlet_packager.image.builder import Build

HELP = "Build one image for Lambda, SageMaker, Fargate and docker run"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="[NAME=]MODEL", help="models to bake in; with none, SageMaker mounts one")
    add("-o", "--output", type=Path, metavar="FILE", help="write a tar for `docker load` or OCI tools")
    add("--load", action="store_true", help="load it into Docker, or into podman where there is no Docker")
    add("--push", action="store_true", help="push it to the registry that --tag names")
    add("-t", "--tag", metavar="REF", help="the image's name (default: the name of its one model, or emberlet)")
    add_image_options(parser)
    add("--no-verify", dest="verify", action="store_false", help="do not run the models' samples")
    add("--json", action="store_true", help="report as JSON")
    add_compile_option(parser)
    add_stand_in_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from emberlet_packager.image.base import load_base
    from emberlet_packager.image.base_info import inspect_base
    from emberlet_packager.image.builder import make_image
    from emberlet_packager.image.filesystem import Filesystem
    from emberlet_packager.image.output import find_engine, load, write_tar
    from emberlet_packager.image.store import Store
    from emberlet_packager.samples.conditions import Conditions, samples_under
    from emberlet_packager.stage import stage_models

    if not (args.output or args.load or args.push):
        raise UsageError("say where the image goes: --output FILE, --load or --push")
    tag = _parse_tag(args.tag, args.push)
    options = image_options(args)
    if args.output:
        _check_output(args.output, options.base, args.models)
    engine = find_engine() if args.load else None
    overrides = overrides_from(args)
    store = Store()
    base = cache(lambda: load_base(options.base, options.platform, store))  # not before a model is found to be sound

    def base_programs() -> list[str]:
        programs = inspect_base(base(), Filesystem(base().layers, store), store).programs
        return [*programs, *options.allowed_missing_libraries]

    with store.scratch() as scratch, samples_under(Conditions(stand_ins_from(args), base_programs)):
        specs = options.server_config.choose_models(args.models, scratch)
        with _environment(options.server_config.write_for_samples(scratch)):
            models = stage_models(
                specs, scratch, overrides, verify=args.verify, compile=args.compile and args.verify, output=args.output
            )
        build = make_image(
            models, store, options, overrides.requirements, system_packages=overrides.system_packages, base=base()
        )
    names = [model.name for model in models]
    tag = tag or _default_tag(names)

    report = _report(build, tag, names)
    if args.output:
        write_tar(build.image, tag, args.output, store)
        report["output"] = str(args.output)
    if engine:
        load(build.image, tag, engine, store)
        report["loaded"] = engine.stem
    if args.push:
        from emberlet_packager.image.push import push  # httpx is slow to import

        pushed = push(build.image, tag, store)
        report["pushed"] = vars(pushed) | {"reference": str(pushed.reference)}
    print(json.dumps(report, indent=2) if args.json else _describe(report))
    return 0


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Samples run in processes that inherit this one's variables."""
    before = {name: os.environ.get(name, "") for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.update(before)


def _parse_tag(text: str | None, to_push: bool) -> Reference | None:
    tag = Reference.parse(text) if text is not None else None
    if tag and tag.digest:
        raise UsageError(f"--tag cannot hold a digest: {text}")
    if to_push and (not tag or str(tag).startswith(f"{DOCKER_HUB}/library/")):
        raise UsageError("--push needs a --tag that says where to: REGISTRY/NAME[:TAG], or USER/NAME for Docker Hub")
    return tag


def _default_tag(names: list[str]) -> Reference:
    words = re.findall(r"[a-z0-9]+", names[0].lower()) if len(names) == 1 else []
    return Reference.parse("-".join(words) or "emberlet")


def _check_output(output: Path, base: Path | Reference, specs: list[str]) -> None:
    from emberlet_packager.outputs import check_replaceable

    if output.exists() and not output.is_file():
        raise UsageError(f"--output must name a regular file, and {output} is not one")
    inputs = [Path(spec.split("=", 1)[-1]) for spec in specs] + ([base] if isinstance(base, Path) else [])
    if output.resolve() in (path.resolve() for path in inputs):
        raise UsageError(f"--output would overwrite {output}, which the build reads")
    check_replaceable(output)


def _report(build: "Build", tag: Reference, names: list[str]) -> dict[str, Any]:
    image = build.image
    titles = ["base"] * (len(image.layers) - len(build.added)) + list(build.added)
    return {
        "tag": tag.short,
        "digest": image.digest,
        "output": None,
        "loaded": None,
        "pushed": None,
        "platform": image.platform,
        "python": build.python.short_version,
        "bytecode": build.has_bytecode,
        "models": names,
        "packages": build.pins,
        "system_packages": build.system_pins,
        "size_bytes": sum(layer.size for layer in image.layers),
        "layers": [
            {"holds": title, "digest": layer.digest, "size_bytes": layer.size}
            for title, layer in zip(titles, image.layers, strict=True)
        ],
    }


def _describe(report: dict[str, Any]) -> str:
    def size(size_bytes: int) -> str:
        return f"{size_bytes / 1e6:.1f} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:.1f} kB"

    heading = "Built {tag} ({platform}, Python {python})".format(**report)
    places = " and ".join(filter(None, (report["output"], report["loaded"])))
    lines = [f"{heading}, {size(report['size_bytes'])}" + (f", in {places}" if places else "")]
    lines += (f"  {size(layer['size_bytes']):>9}  {layer['holds']}" for layer in report["layers"])
    if pushed := report["pushed"]:
        lines.append(f"Pushed {size(pushed['uploaded_bytes'])}; blobs already there: {pushed['skipped_blobs']}")
    return "\n".join([*lines, pushed["reference"] if pushed else report["digest"]])
