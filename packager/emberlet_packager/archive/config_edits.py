"""Adds to an emberlet.toml, keeping its comments and order."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from emberlet.core.text import decode_text
from emberlet.model.config import CONFIG_FILE, Overrides
from emberlet.model.folder import ModelFolder
from emberlet_packager.atomic import atomic_output
from emberlet_packager.mlflow_folders import is_mlflow, store_adopted


@contextmanager
def editing(folder: Path) -> Iterator[Any]:
    file = folder / CONFIG_FILE
    before = decode_text(file.read_bytes()) if file.exists() else ""
    document = tomlkit.parse(before)
    yield document
    if (after := document.as_string()) != before:
        with atomic_output(file) as draft:
            draft.write_bytes(after.encode())


def store_overrides(folder: Path, overrides: Overrides, source: ModelFolder) -> None:
    """Makes what was given on the command line, or in another tool's files, part of the staged model."""
    with editing(folder) as config:
        if config.get("name", source.name) != source.name:
            config["name"] = source.name
        if source.config.style:
            config["style"] = source.config.style
            if source.config.handler:
                config["handler"] = source.config.handler
        if is_mlflow(source):
            store_adopted(config, source)
        if overrides.task:
            config["task"] = overrides.task
        if overrides.requirements:
            config["requirements"] = [*config.get("requirements", ()), *overrides.requirements]
        if overrides.system_packages:
            config["system_packages"] = [*config.get("system_packages", ()), *overrides.system_packages]
        for sample in map(Path, overrides.samples):
            copy = unused_path(folder / "samples" / sample.name)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(sample, copy)
            if "samples" not in config:
                config["samples"] = tomlkit.aot()
            config["samples"].append({"input": copy.relative_to(folder).as_posix()})


def unused_path(wanted: Path, *also_in: Path) -> Path:
    path, number = wanted, 1
    while any(os.path.lexists(folder / path.name) for folder in (wanted.parent, *also_in)):
        number += 1
        path = wanted.with_name(f"{number}-{wanted.name}")
    return path
