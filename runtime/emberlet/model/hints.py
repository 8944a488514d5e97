"""Says how to supply what a model's code found missing: a program, a library, a variable, or a part of its image."""

import re
from typing import NamedTuple

from emberlet.core.paths import BAKED_MODELS

MARK = "Hint: "
# By the name of a program, a library or apt's package, where conda-forge's differs.
CONDA_NAMES = {
    **dict.fromkeys(("ffprobe", "libavcodec", "libavformat"), "ffmpeg"),
    **dict.fromkeys(("pdfinfo", "pdftoppm", "pdftotext", "poppler-utils"), "poppler"),
    **dict.fromkeys(("java", "default-jre", "default-jre-headless"), "openjdk"),
    **dict.fromkeys(("libgl1", "libgl1-mesa-glx"), "libgl"),
    **dict.fromkeys(("libglib2.0-0", "libgthread", "libgobject"), "libglib"),
    **dict.fromkeys(("libzbar", "libzbar0"), "zbar"),
    **dict.fromkeys(("convert", "magick"), "imagemagick"),
    **{name: f"xorg-{name}" for name in ("libx11", "libxext", "libxrender", "libsm", "libice")},
    **{f"{name}1": name for name in ("libgomp", "libmagic", "libsndfile")},
    "dot": "graphviz",
    "gs": "ghostscript",
    "libcairo": "cairo",
    "libpango": "pango",
    "tesseract-ocr": "tesseract",
}
HEADLESS_OPENCV = "OpenCV's usual wheel needs a desktop's libraries. List opencv-python-headless in `requirements`."

_NAME = r"(?:/[\w./+-]{1,99}/)?([\w.+-]{1,60}+)"
_PROGRAM = (
    rf"in (?:_execute_child|audit|_posix_spawn)\n(?: .*\n)*FileNotFoundError: .{{1,40}}: (?:PosixPath\()?'{_NAME}'",
    rf"CalledProcessError: Command '\[?'?{_NAME}.*exit status 127",
    rf"sh: (?:line )?(?:\d+: )?{_NAME}: (?:command )?not found",
    r"\b(\w++) is not installed or it's not in your PATH|Is (\w++) installed and in PATH|there is no (java) in",
)
_LIBRARY = (
    r"\b(lib[\w.+-]{1,60}+): cannot open shared object file",
    r"(?i)(?:unable to|failed to|could not|cannot) find (?:the )?(?:(lib\w++)\.|(\w++) shared library)",
)
_VARIABLE = r"(?:<frozen os>|/os\.py)\", line \d+, in __getitem__\n(?: .*\n)*KeyError: '(\w+)'"
_LEFT_OUT = (
    r"No module named '(onnxruntime|PIL)\b|cannot import name '\w+' from '(onnxruntime)'",
    r"(boto)(?:core|3)\.exceptions\.(?:UnknownService|ResourceNotExists)Error",
)


class Hint(NamedTuple):
    code: str  # as `emberlet check` reports it
    advice: str


def hint_for(trace: str) -> Hint | None:
    """`trace` is a traceback, or what a process printed."""
    if program := _first(_PROGRAM, trace):
        return Hint("missing-program", f"It needs the program {program}. {system_package_advice(program)}")
    if library := _first(_LIBRARY, trace):
        is_opencv = re.search(r"cv2/__init__\.py|import cv2", trace) and "ImportError" in trace
        return Hint("missing-library", HEADLESS_OPENCV if is_opencv else system_package_advice(library))
    if name := _first((_VARIABLE,), trace):
        return Hint(
            "missing-variable",
            f"The variable {name} is not set. If it is a secret, deploy with --secret {name}=ARN, and give pack, "
            f"build, check and deploy --stand-in {name}=VALUE. Otherwise set it, as with --env {name}=VALUE.",
        )
    if f"{BAKED_MODELS.parent}/lib/" in trace and (module := _first(_LEFT_OUT, trace)):
        package = {"PIL": "pillow", "boto": "boto3"}.get(module, module)
        advice = f"This image has only what its own models use. Build it with --requirement {package} to get all of it."
        return Hint("missing-requirement", advice)
    return None


def system_package_advice(name: str) -> str:
    """`name` is a program's, or a library's."""
    stem = re.sub(r"(?:-[\d.]+)?(?:\.so.*)?$", "", name.lower())
    return (
        f'Add its conda-forge package to emberlet.toml, as in system_packages = ["{CONDA_NAMES.get(stem, stem)}"]; '
        "`pack`, `check` and images then have it."
    )


def _first(patterns: tuple[str, ...], trace: str) -> str | None:
    end = trace[-8000:]  # a message may quote a request of any size
    found = next(filter(None, (re.search(pattern, end) for pattern in patterns)), None)
    return found and next(filter(None, found.groups()))
