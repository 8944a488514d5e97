"""Sends samples to a model in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import emberlet
import emberlet_packager
from emberlet.codecs import media_type_of_file
from emberlet.core.errors import EmberletError
from emberlet.core.messages import Request
from emberlet.core.scratch import scratch_folder
from emberlet.model.config import Sample, read_config
from emberlet.serving.samples import sample_request
from emberlet_packager.samples.conditions import current_conditions, masked
from emberlet_packager.samples.environment import Environment
from emberlet_packager.samples.isolation import isolated
from emberlet_packager.samples.programs import programs_for

_CHILD = Path(__file__).with_name("child.py")


class Answer(NamedTuple):
    body: bytes
    content_type: str


def request_for(sample: Sample) -> Request:
    """Asks for the answer in the format of the expected one."""
    request = sample_request(sample)
    if accept := sample.expect and media_type_of_file(sample.expect.name):
        request.headers["accept"] = f"{accept}, */*;q=0.1"
    return request


def run_samples(
    model: Path,
    name: str,
    samples: Sequence[Sample],
    environment: Environment,
    together_with: Sequence[Request] | None = None,
    child: Path = _CHILD,
) -> list[Answer]:
    """Raises if the model does not load or any sample fails. With `together_with`, all are sent at once."""
    with scratch_folder() as folder, isolated(model, name) as copy:
        headers = []
        for index, request in enumerate((*map(request_for, samples), *(together_with or ()))):
            (folder / f"{index}.in").write_bytes(request.body)
            headers.append(request.headers)
        job: dict[str, Any] = {
            "model": str(copy),
            "name": name,
            "headers": headers,
            "together": together_with is not None,
        }
        conditions = current_conditions()
        in_base = conditions.base_programs() if conditions.base_programs else None
        programs = programs_for(read_config(model).system_packages, in_base, environment, os.environ, folder)
        job["watch"] = None if conditions.in_base else programs.watch
        variables = {**programs.variables, **conditions.stand_ins}
        result = run_script(child, job, folder, environment, f"{name} crashed while running its samples", variables)

        answers = []
        for index, (sample, answer) in enumerate(zip(samples, result["answers"], strict=False)):
            if answer["status"] >= 400:
                _, message, traceback = answer["failure"] or ("", f"status {answer['status']}", None)
                problem = f"the sample {sample.input.name} failed: {message}\n{traceback or ''}".strip()
                raise EmberletError(masked(problem, conditions.stand_ins))
            answers.append(Answer((folder / f"{index}.out").read_bytes(), answer["type"]))
        return answers


def run_script(
    script: Path,
    job: dict[str, Any],
    folder: Path,
    environment: Environment,
    if_crashed: str,
    variables: Mapping[str, str] | None = None,
) -> Any:
    """Calls the script's `main(job, folder)` in the environment. Returns or raises as that does."""
    lent = {package.__name__: package.__file__ for package in (emberlet, emberlet_packager)}
    setting = {"script": str(script), "lent": lent, "allowed_packages": environment.allowed_packages}
    (folder / "job.json").write_text(json.dumps(job | setting))
    launcher = Path(__file__).with_name("launch.py")
    command: list[str | Path] = [environment.python, "-B", "-E", "-P", launcher, folder / "job.json"]
    # Run from elsewhere, as in an image, so that a path relative to the working folder fails here first.
    status = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        env={**os.environ, **(variables or {})},
        check=False,
    ).returncode
    if not (folder / "result.json").exists():
        raise EmberletError(f"{if_crashed} (exit status {status})")
    result = json.loads((folder / "result.json").read_text(encoding="utf-8"))
    if "error" in result:
        raise EmberletError(masked(result["error"], current_conditions().stand_ins))
    return result
