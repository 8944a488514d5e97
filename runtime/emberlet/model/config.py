"""emberlet.toml, and the flags that stand in for it."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from emberlet.core.errors import ModelError, brief, unknown_name
from emberlet.core.registry import STYLES, TASKS
from emberlet.core.text import decode_text

CONFIG_FILE = "emberlet.toml"
DEFAULT_TOLERANCE = 1e-4


_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_SYSTEM_PACKAGE = r"(?a)\w[\w.-]{0,99}(?<!\.conda)(?<!\.tar\.bz2)(?: *(?:[=<>!~]=?| (?=\d))[\w.*,|=<>!~+ ]{1,99})?"
_LONGEST_PATH = 1024
_MOST_CONFIG_MB = 16
_KINDS = {
    str: "a string",
    list: "a list",
    bool: "true or false",
    float: "a number",
    int: "a whole number",
    dict: "a table",
}
_KEYS = {
    "name": str,
    "handler": str,
    "style": str,
    "task": str,
    "model": str,
    "requirements": list,
    "system_packages": list,
    "features": list,
    "column_kinds": dict,
    "allow_missing": bool,
    "samples": list,
    "batch": dict,
    "deploy": dict,
    "image": dict,
    "text": dict,
    "classification": dict,
    "embedding": dict,
    "entities": dict,
    "answers": dict,
}
_COLUMN_KINDS = ("number", "float32", "integer", "boolean", "category", "datetime")
_BATCH_KEYS = {"max_size": int, "max_delay_ms": float, "allowed_sizes": list, "pad_value": float}
_SAMPLE_KEYS = {"input": str, "expect": str, "content_type": str, "tolerance": float}

_Rule = tuple[str, Callable[[Any], bool]]  # what a value must be, and the test of it


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e9


def _one_of(*choices: str) -> _Rule:
    return " or ".join(f'"{choice}"' for choice in choices), lambda value: value in choices


def _one_or_list(test: Callable[[Any], bool], *lengths: int) -> Callable[[Any], bool]:
    return lambda value: len(value) in lengths and all(map(test, value)) if type(value) is list else test(value)


_COUNT: _Rule = "a whole number from 1 up", _is_count
_SIDES: _Rule = "a number of pixels, or [height, width]", _one_or_list(_is_count, 2)
_OUTPUT: _Rule = "the name of one of the model's outputs", lambda value: type(value) is str
_FLAG: _Rule = "true or false", lambda value: type(value) is bool
_LABELS: _Rule = "a list of strings", lambda value: type(value) is list and set(map(type, value)) == {str}
_TASK_KEYS: dict[str, dict[str, _Rule]] = {
    "image": {
        "size": _SIDES,
        "resize": _SIDES,
        "resample": _one_of("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
        "scale": ('"1/255", or a factor up to 1', lambda x: x == "1/255" or (_is_number(x) and 0 < x <= 1)),
        "mean": ("a number, or one for each channel", _one_or_list(_is_number, 1, 3)),
        "std": ("a number above 0, or one for each channel", _one_or_list(lambda x: _is_number(x) and x > 0, 1, 3)),
        "channel_order": _one_of("rgb", "bgr"),
        "reduced_decoding": _FLAG,
    },
    "text": {"max_tokens": _COUNT},
    "classification": {
        "labels": _LABELS,
        "activation": _one_of("softmax", "sigmoid", "none"),
        "top_k": _COUNT,
        "output": _OUTPUT,
    },
    "embedding": {
        "pooling": _one_of("mean", "cls", "max", "last"),
        "normalize": _FLAG,
        "output": _OUTPUT,
    },
    "entities": {"labels": _LABELS, "output": _OUTPUT},
    "answers": {"start_output": _OUTPUT, "end_output": _OUTPUT},
}


class Sample(NamedTuple):
    input: Path
    expect: Path | None = None
    content_type: str | None = None
    tolerance: float = DEFAULT_TOLERANCE


class BatchConfig(NamedTuple):
    max_size: int | None = None
    max_delay_ms: float | None = None
    allowed_sizes: tuple[int, ...] = ()
    pad_value: float | None = None


class Config(NamedTuple):
    name: str | None = None
    handler: str | None = None
    style: str | None = None  # the style then defines what `handler` means
    task: str | None = None
    model: Path | None = None
    requirements: tuple[str, ...] = ()
    system_packages: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    column_kinds: Mapping[str, Any] = {}  # for what a pipeline does not show of its columns
    allow_missing: bool = False
    samples: tuple[Sample, ...] = ()
    batch: BatchConfig | None = None
    deploy: Mapping[str, Any] = {}  # by target; only the packager reads it
    task_tables: Mapping[str, Mapping[str, Any]] = {}  # [image], [text] and the like, by name


class Overrides(NamedTuple):
    """What a command line or a registration adds to a model's config."""

    requirements: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    handler: str | None = None
    task: str | None = None
    system_packages: tuple[str, ...] = ()

    def apply(self, config: Config) -> Config:
        for sample in self.samples:
            if not Path(sample).is_file():
                raise ModelError(f"the sample {sample} is not a file")
        samples = tuple(Sample(Path(sample).absolute()) for sample in self.samples)
        config = config._replace(handler=self.handler or config.handler, task=self.task or config.task)
        for table in config.task_tables.keys() - set(TASKS[config.task].tables if config.task else ()):
            tasks = " or ".join(f'"{task.name}"' for task in TASKS.values() if table in task.tables)
            raise ModelError(f"[{table}] in {CONFIG_FILE} has no effect without task = {tasks}")
        return config._replace(
            requirements=config.requirements + self.requirements,
            system_packages=config.system_packages + check_system_packages(self.system_packages),
            samples=config.samples + samples,
        )


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_name(name: str) -> str:
    if not is_name(name):
        raise ModelError(f"{brief(name)} cannot name a model: use up to 128 letters, digits, '_', '.' and '-'")
    return name


def check_system_packages(specs: Sequence[str]) -> tuple[str, ...]:
    """A model may be someone else's, so it cannot name another channel, a URL or a file."""
    for spec in specs:
        if not re.fullmatch(_SYSTEM_PACKAGE, spec.strip()):
            raise ModelError(f'{brief(spec)} is not a package of conda-forge\'s: write it as "ffmpeg" or "ffmpeg=7.1"')
    return tuple(spec.strip() for spec in specs)


def name_from(text: str) -> str:
    """The nearest valid name to a file's or folder's."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-_.")[:128] or "model"


def path_inside(folder: Path, relative: str, key: str) -> Path:
    path = relative.replace("\\", "/")
    if len(path) > _LONGEST_PATH or any(len(part.encode(errors="replace")) > 255 for part in path.split("/")):
        raise ModelError(f"{key} is too long for a path: {brief(relative)}")
    if path.startswith("/") or ".." in path.split("/") or ":" in path or "\0" in path:
        raise ModelError(f"{key} must be a path inside the model's folder, not {brief(relative)}")
    return folder / path


def read_text(file: Path, most_mb: int) -> str:
    """A small archive can hold a huge file. Raises ValueError with the cause."""
    if file.stat().st_size > most_mb << 20:
        raise ValueError(f"it is larger than {most_mb} MiB")
    return decode_text(file.read_bytes())


def read_config(folder: Path) -> Config:
    file = folder / CONFIG_FILE
    if not file.is_file():
        return Config()
    import tomllib

    try:
        return _parse(tomllib.loads(read_text(file, _MOST_CONFIG_MB)), folder)
    except (ValueError, OSError, ModelError) as error:
        raise ModelError(f"{file}: {error}") from None
    except RecursionError:
        raise ModelError(f"{file}: it is nested too deeply") from None


def _parse(table: dict[str, Any], folder: Path) -> Config:
    check_keys(table, _KEYS)
    for key in ("requirements", "system_packages", "features"):
        if not all(isinstance(item, str) and item.strip() for item in table.get(key, ())):
            raise ModelError(f"{key} must be a list of strings, not {brief(table[key])}")
    if "task" in table and table["task"] not in TASKS:
        raise ModelError(unknown_name("task", table["task"], TASKS))
    styles = [style.name for style in STYLES.values() if style.in_config]
    if "style" in table and table["style"] not in styles:
        raise ModelError(unknown_name("style", table["style"], styles))
    features = tuple(table.get("features", ()))
    if len(set(features)) < len(features):
        raise ModelError("features holds the same name twice")
    for kind in table.get("column_kinds", {}).values():
        if kind not in _COLUMN_KINDS:
            raise ModelError(unknown_name("kind of column", kind, _COLUMN_KINDS))
    return Config(
        name=check_name(table["name"]) if "name" in table else None,
        handler=table.get("handler"),
        style=table.get("style"),
        task=table.get("task"),
        model=path_inside(folder, table["model"], "model") if "model" in table else None,
        requirements=tuple(table.get("requirements", ())),
        system_packages=check_system_packages(table.get("system_packages", ())),
        features=features,
        column_kinds=table.get("column_kinds", {}),
        allow_missing=table.get("allow_missing", False),
        samples=tuple(_parse_sample(sample, folder) for sample in table.get("samples", ())),
        batch=_parse_batch(table["batch"]) if "batch" in table else None,
        deploy=table.get("deploy", {}),
        task_tables={name: check_task_table(name, table[name]) for name in _TASK_KEYS if name in table},
    )


def check_task_table(name: str, table: dict[str, Any]) -> dict[str, Any]:
    rules = _TASK_KEYS[name]
    check_keys({key: value for key, value in table.items() if key not in rules}, dict.fromkeys(rules, object))
    for key, value in table.items():
        expected, fits = rules[key]
        if not fits(value):
            raise ModelError(f"{key} must be {expected}, not {brief(value)}")
    return table


def _parse_batch(table: dict[str, Any]) -> BatchConfig:
    check_keys(table, _BATCH_KEYS)
    sizes = table.get("allowed_sizes", [])
    if not all(type(size) is int and size > 0 for size in (*sizes, table.get("max_size", 1))):
        raise ModelError("max_size and allowed_sizes must be whole numbers from 1 up")
    if not 0 <= table.get("max_delay_ms", 0) < 1e9:
        raise ModelError("max_delay_ms must be 0 or more")
    if sizes and table.get("max_size", max(sizes)) != max(sizes):
        raise ModelError("max_size must be the largest of allowed_sizes")
    return BatchConfig(**table)._replace(allowed_sizes=tuple(sorted(sizes)))


def _parse_sample(table: object, folder: Path) -> Sample:
    if not isinstance(table, dict):
        raise ModelError(f'each sample must be a [[samples]] table with input = "FILE", not {brief(table)}')
    check_keys(table, _SAMPLE_KEYS)
    if "input" not in table:
        raise ModelError('each [[samples]] table needs input = "FILE"')
    tolerance = table.get("tolerance", DEFAULT_TOLERANCE)
    if not tolerance >= 0:
        raise ModelError(f"tolerance must be 0 or more, not {tolerance}")
    if not ((content_type := table.get("content_type", "")).isascii() and content_type.isprintable()):
        raise ModelError(f"content_type must be fit for a header, not {brief(content_type)}")
    expect = path_inside(folder, table["expect"], "expect") if "expect" in table else None
    return Sample(path_inside(folder, table["input"], "input"), expect, table.get("content_type"), tolerance)


def check_keys(table: Mapping[str, object], kinds: Mapping[str, type]) -> None:
    for key, value in table.items():
        if key not in kinds and key in _KEYS:
            raise ModelError(f"{key} must come before the first [table] or [[samples]]")
        if key not in kinds:
            raise ModelError(unknown_name("key", key, kinds))
        if type(value) is not kinds[key] and not (kinds[key] is float and type(value) is int):
            raise ModelError(f"{key} must be {_KINDS[kinds[key]]}, not {brief(value)}")
