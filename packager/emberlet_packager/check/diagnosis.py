"""Names the cause of an error, and its fix."""

import re
import sys

from emberlet.model.hints import MARK, Hint, hint_for
from emberlet_packager.check.options import CheckOptions
from emberlet_packager.check.report import Finding, failure
from emberlet_packager.samples.conditions import masked

_FRAME = re.compile(r'File ".*?/opt/(?:emberlet/models/[^/]+|ml/model|ml/models/[^/]+/model)/(.+?)", line (\d+)')
# The runtime's, which is for a laptop or goes into the fix.
_NO_ADVICE = (
    ". Install it and add it to `requirements`",
    ". Try: pip install",
    ". Build the image with its",
    f". {MARK}",
)
_WITHHELD = re.compile(r"raised \w+; the log has the details")  # from a caller, but not from the model's author
_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}

LARGE_REPLY_FIX = (
    "Return less for each call, or use a target that takes more: `--target fargate`, or "
    "`--target sagemaker --sagemaker-mode asynchronous`."
)
SLOW_CALL_FIX = "Make the call quicker, or allow it longer with --timeout-seconds."

_SECRET_FIX = (
    "Keep a secret out of the folder: read it from a variable, which `deploy --secret NAME=ARN` sets, and check with "
    "--stand-in NAME=VALUE."
)
_OTHER_BASE = " If your --base has it, check the built image with --image."

# A code, what its errors look like, and the fix. The first that fits is taken.
_CAUSES = (
    (
        "too-new",
        r"Unsupported model IR version|only \*guarantees\* support|support for domain \S+ is till opset",
        "Export the model with an opset and IR version that this onnxruntime takes, or move to a newer onnxruntime, "
        "both here and in `requirements`.",
    ),
    (
        "missing-requirement",
        r"No module named '(\w+)",
        "Add the package that provides it to `requirements` in emberlet.toml, or pass --requirement {package}. "
        "If it is your own code, move it into the model's folder.",
    ),
    (
        "shared-memory",
        r"(?s)multiprocessing/(?:synchronize|shared_memory|heap)\.py.*Errno|/dev/shm",
        "Lambda has no shared memory, which multiprocessing's Lock, Queue and Pool need. Use threading.Lock and "
        "threads, or multiprocessing.Process with a Pipe.",
    ),
    (
        "read-only",
        r"Read-only file system|readonly database|unable to open database file",
        "Write under tempfile.gettempdir() instead, or make the file beforehand and ship it in the model's folder. "
        "Point a library's cache there with a variable, such as --env HOME=/tmp.",
    ),
    (
        "unknown-user",
        r"uid not found|No username set|Could not determine home directory",
        "The process runs as a user with no name and no home. Set --env USER=model --env HOME=/tmp.",
    ),
    (
        "permissions",
        r"Permission denied",
        "The process may run as any user: make files readable, and folders searchable, by all (chmod -R a+rX).",
    ),
    (
        "network",
        r"Unable to locate credentials|NoRegionError|https://(?:secretsmanager|ssm)\.",
        f"`check` gives a model no AWS credentials. {_SECRET_FIX} Ship weights and other data in the model's folder. "
        "If it must call AWS as it runs, deploy with --no-verify.",
    ),
    (
        "network",
        r"Network is unreachable|name resolution|Name or service not known|Connection refused|Could not connect to",
        "`check` gives Lambda no network, since a download would be repeated at every cold start. Ship weights and "
        f"other data in the model's folder. {_SECRET_FIX}",
    ),
    (
        "missing-file",
        r"FileNotFoundError",
        "Keep the file in the model's folder and out of .emberletignore, and open it through context.model_dir. "
        f"{_SECRET_FIX}",
    ),
    (
        "syntax",
        r"SyntaxError",
        "Correct the code. If it is written for a later Python than this one ({python}), run the check on that one.",
    ),
    ("no-model", r"no model to serve", "Bake a model into the image, or for SageMaker give a MODEL beside --image."),
    ("several-models", r"name one of the models", "Build an image for each model, or use a multi-model endpoint."),
    ("reply-size", r"ResponseTooLarge", LARGE_REPLY_FIX),
    ("request-size", r"RequestTooLarge", "Send less in each call, or raise EMBERLET_MAX_REQUEST_MB with --env."),
    ("timeout", r"DeadlineExceeded", SLOW_CALL_FIX),
    (
        "memory",
        r"OutOfMemory|MemoryError|signal 9\b",
        "Make the model smaller, or check on a machine with more memory.",
    ),
    ("environment", r"EMBERLET_[A-Z_]+ (?:must|cannot)|unknown variable", "Correct the variable."),
)


def slow_start_fix(options: CheckOptions) -> str:
    return "Do less in `load`: convert or compile beforehand, and import less." + (
        " More memory brings more CPU, --timeout-seconds gives the first call longer, and provisioned concurrency or "
        "SnapStart loads ahead of any call."
    ) * (options.target == "lambda")


def diagnose(what: str, error: str, options: CheckOptions, traceback: str = "", output: str = "") -> Finding:
    """`what` went wrong with `error`. `output` is the last that a process printed before it ended."""
    error, traceback, output = (masked(text, options.stand_ins) for text in (error, traceback, output))
    hint = hint_for(f"{output}\n{traceback}\n{error}")
    if not hint and "No module named" in error and MARK in error:  # from an engine, with no traceback
        hint = Hint("missing-requirement", error.partition(MARK)[2])
    for advice in _NO_ADVICE:
        error = error.partition(advice)[0]
    # Quoted source lines could look like any cause. Of chained exceptions, the last one counts first.
    blocks = re.sub(r"(?m)^    .*\n", "", traceback).split("Traceback (most recent call last):\n")
    if raised := next((line for line in blocks[-1].splitlines() if line[:1].strip()), None):
        error = _WITHHELD.sub(lambda _: f"raised {raised[:500]}", error)
    message = f"{what}: {error.rstrip('.')}"
    if frames := _FRAME.findall(traceback):
        message += " (at {}, line {})".format(*frames[-1])
    message += f". Its last output:\n{output}" if output else "."

    if hint:
        return failure(hint.code, message, hint.advice + _OTHER_BASE * (hint.code == "missing-program"))
    causes = [cause for cause in _CAUSES if cause[0] != "shared-memory" or not options.rules.shared_memory]
    for evidence in (f"{blocks[-1]}\n{error}", *reversed(blocks[:-1]), output):
        for code, pattern, fix in causes:
            if match := re.search(pattern, evidence):
                module = match[1] if match.groups() else ""
                python = "{}.{}".format(*sys.version_info)
                return failure(code, message, fix.format(package=_DISTRIBUTIONS.get(module, module), python=python))
    fix = "Correct the model or the sample. Run it with `emberlet predict` to see more."
    if names := ", ".join(options.made_up):
        fix = f"It ran with a made-up {names}. If that is the cause, give it --stand-in NAME=VALUE. {fix}"
    return failure("error", message, fix)
