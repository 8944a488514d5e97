"""Which of a folder's files belong to the model, and why the rest are left out."""

import ast
import fnmatch
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from emberlet.core.errors import ModelError, listing
from emberlet.model.config import read_text
from emberlet.model.manifest import MANIFEST_FILE
from emberlet.model.tar import BoundedTar
from emberlet_packager import progress
from emberlet_packager.archive.secret_files import (
    has_secret_name,
    is_key_file,
    is_secret_by_name,
    line_of_secret,
    text_of,
)
from emberlet_packager.atomic import PARTIAL_PREFIX
from emberlet_packager.pickles import modules_named

IGNORE_FILE = ".emberletignore"

_BY_PRODUCTS = "version control, environments, caches and earlier output"
UNUSED = "files that the model does not use"
_CREDENTIALS = "credentials"
_IGNORED = f"what {IGNORE_FILE} lists"

_CLUTTER = GitIgnoreSpec.from_lines(
    [
        *(".git", ".hg", ".svn", ".venv/", ".terraform/", "__pycache__/", "*.pyc", ".DS_Store", "__MACOSX/", "*.mar"),
        *(".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".ipynb_checkpoints/", "/.cache/huggingface/"),
    ]
)
_OWN = GitIgnoreSpec.from_lines(["/MAR-INF/", f"{PARTIAL_PREFIX}*", f"/{IGNORE_FILE}"])  # not worth a mention
_MARKERS = ("pyvenv.cfg", "conda-meta", MANIFEST_FILE)  # of a virtual environment or an earlier `--format dir`
_MOST_NAMED = 30
_LISTS_A_FOLDER = re.compile(r"""\b(?:listdir|iterdir|scandir|walk)\(|glob\(.{0,99}["'/]\*(?:\.\*)?["']""")


class Selection:
    """`included` are the paths that `!name` brought back when the folder was last packed."""

    def __init__(self, folder: Path, included: Collection[str] = ()) -> None:
        self.files: dict[str, Path] = {}  # by path in the archive
        self._folder, self._included_before = folder, set(included)
        self._left_out: dict[str, list[str]] = defaultdict(list)
        file = folder / IGNORE_FILE
        try:
            lines = read_text(file, 1).splitlines() if file.is_file() else []
            self._patterns = GitIgnoreSpec.from_lines(map(_as_meant, lines))
        except (ValueError, re.error) as error:
            raise ModelError(f"{file}: {error}") from None
        self._lines = [str(getattr(pattern, "pattern", "")).strip() for pattern in self._patterns.patterns]

    @property
    def included(self) -> set[str]:
        return set(filter(self._is_asked_for, self.files))

    def add_folder(self, output: Path | None) -> None:
        """Links are followed, since model caches are made of them."""
        self.files.update(self._walk(self._folder, (), output and Path(os.path.realpath(output)), in_clutter=False))

    def leave_out(self, paths: Iterable[str], reason: str) -> None:
        for path in paths:
            if reason != UNUSED or not self._is_asked_for(path):
                self.files.pop(path, None)
                self._left_out[_CREDENTIALS if reason == UNUSED and has_secret_name(path) else reason].append(path)

    def leave_out_credentials(self, essential: Collection[Path] = ()) -> None:
        """Stops instead if the model needs the file, since it might answer differently without it."""
        installed = self._installed()  # their manuals and tests are full of made-up passwords
        own = {path: file for path, file in self.files.items() if path not in installed}
        by_name: list[str] = []
        lines: dict[str, int] = {}
        for path, file in self.files.items():
            if is_secret_by_name(path, file):
                by_name.append(path)
            elif is_key_file(path, file):
                lines[path] = 1
            elif path in own and (line := line_of_secret(path, file, is_essential=file in essential)):
                lines[path] = line
        found = sorted(path for path in (*by_name, *lines) if not self._is_named(path))
        needed = {path: "the model needs that file" for path, file in own.items() if file in essential}
        needed = _used_by(needed, own, [path for path in found if path in lines and path in own]) | needed
        if path := next((path for path in found if path in needed), ""):
            raise ModelError(
                f"{path} holds a password, key or token{f' on line {lines[path]}' if path in lines else ''}, and "
                f"{needed[path]}: move the credential to an environment variable or ~/.netrc, or add !{path} to "
                f"{IGNORE_FILE} to pack it anyway"
            )
        self.leave_out(found, _CREDENTIALS)

    def report(self) -> None:
        """A folder that is left out whole is named once."""
        kept = {folder for path in self.files for folder in _folders_of(path)}
        for reason, paths in self._left_out.items():
            names = (next((folder for folder in _folders_of(path) if folder not in kept), path) for path in paths)
            progress.say(f"Leaving out {reason}: {listing(dict.fromkeys(names), _MOST_NAMED)}")
        if self._left_out.keys() & {UNUSED, _CREDENTIALS}:
            progress.say(f"To pack one of them, add !NAME to {IGNORE_FILE}")
        self._left_out.clear()

    def _walk(
        self, current: Path, above: tuple[Path, ...], output: Path | None, *, in_clutter: bool
    ) -> Iterator[tuple[str, Path]]:
        if current.resolve() in above:
            raise ModelError(f"the link {current} leads back to a folder that holds it")
        for entry in sorted(current.iterdir()):
            path = entry.relative_to(self._folder).as_posix() + "/" * entry.is_dir()
            if Path(os.path.realpath(entry)) == output or _OWN.match_file(path):
                continue
            is_clutter = in_clutter or _CLUTTER.match_file(path) or _is_by_product(entry)
            is_clutter = is_clutter and not self._is_asked_for(path)
            if self._patterns.match_file(path):
                self.leave_out([path], _IGNORED)
            elif is_clutter and not self._holds_asked_for(path):
                self.leave_out([path], _BY_PRODUCTS)
            elif entry.is_dir():
                yield from self._walk(entry, (*above, current.resolve()), output, in_clutter=is_clutter)
            elif not entry.is_file():
                if not has_secret_name(path):  # such as an agent's socket
                    raise ModelError(
                        f"{entry} is a broken link or a special file: remove it, or list it in {IGNORE_FILE}"
                    )
                self.leave_out([path], _CREDENTIALS)
            elif "\\" in path or path[1:2] == ":" or not path.isprintable():
                raise ModelError(f"{path!r} is a name that an archive cannot hold: rename it")
            else:
                yield path, entry

    def _installed(self) -> set[str]:
        """The files of packages that `pip install --target` put in the folder."""
        return {
            (Path(path).parents[1] / line.partition(",")[0]).as_posix()
            for path, record in self.files.items()
            if path.endswith(".dist-info/RECORD")
            for line in record.read_text("utf-8", "replace").splitlines()
        }

    def _is_asked_for(self, path: str) -> bool:
        return path in self._included_before or self._patterns.check_file(path).include is False

    def _holds_asked_for(self, path: str) -> bool:
        wanted = (*self._included_before, *(line.lstrip("!/") for line in self._lines if line.startswith("!")))
        return path.endswith("/") and any(name.startswith(path) for name in wanted)

    def _is_named(self, path: str) -> bool:
        """A wide pattern, such as `!*.json` or `!config/`, does not ask to publish a credential that it matches."""
        lines = (line[1:] for line in self._lines if line.startswith("!"))
        exact = (line for line in lines if Path(line).name == Path(path).name or has_secret_name(line))
        return path in self._included_before or GitIgnoreSpec.from_lines(exact).match_file(path)


def _as_meant(line: str) -> str:
    """To git, a line with an indent, `./`, Windows' separators or a trailing comment silently matches nothing."""
    line = re.sub(r"(?<=\w)\\(?=[^\W_]|\*|\s*$)", "/", re.split(r"\s#\s", line.lstrip())[0])
    return re.sub(r"^(!?)\.[/\\]", r"\1/", line)


def _used_by(entries: Iterable[str], files: dict[str, Path], suspects: list[str]) -> dict[str, str]:
    """Those of `suspects` that `entries` may import or read, directly or not, each with the reason."""
    if not suspects:
        return {}
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in files:
        for name in (*Path(path).parts, Path(path).stem):
            by_name[name].append(path)
        if path.endswith(".py"):
            by_name["import " + Path(path.removesuffix("/__init__.py")).stem].append(path)
    packages = {Path(part).stem for path in files if path.endswith(".py") for part in path.split("/")}
    waiting = list(entries)
    users = {path: path for path in waiting}
    wildcards: dict[str, str] = {}
    while waiting:
        user = waiting.pop()
        for name in _names_in(files[user], packages):
            if "*" in name or "?" in name:
                wildcards.setdefault(name, user)
            named = [path for path in by_name.pop(name, ()) if path not in users]
            users.update(dict.fromkeys(named, user))
            waiting += named
    for wildcard, user in wildcards.items():
        pattern = re.compile(fnmatch.translate(wildcard))
        users.update({path: user for path in suspects if path not in users and pattern.match(Path(path).name)})
    return {path: f"{users[path]} may use that file" for path in suspects if path in users}


def _names_in(file: Path, packages: set[str]) -> Iterator[str]:
    """The names and wildcards by which it may refer to files and folders. A module is `import NAME`."""
    strings: list[str] = []
    if file.suffix == ".py":
        text = text_of(file)
        with suppress(SyntaxError, ValueError, RecursionError):  # reported when the model is loaded
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    yield from (f"import {word}" for word in re.findall(r"\w+", ast.unparse(node)))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    strings.append(node.value)
                elif isinstance(node, ast.JoinedStr):
                    strings.append(
                        "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
                    )
        if _LISTS_A_FOLDER.search(text):
            yield "*"
        if "transformers" in text:  # which is given a folder, and knows the names in it
            yield "*.json"
    elif file.suffix in (".toml", ".yaml", ".yml", ".ini", ".cfg"):
        strings = re.findall(r"[\w.*/-]+", text_of(file))
    elif file.suffix == ".json":
        strings = re.findall(r'"([\w./-]{1,200}\.\w{2,5})"', text_of(file))
    elif file.suffix in (".joblib", ".pkl", ".pickle"):
        yield from (word for name in modules_named(file, packages) for word in (name, f"import {name}"))
    for string in strings:
        for name in re.split(r"[/\\:]", re.sub(r"\{\w*\}|%[sd]", "*", string)):
            if re.search(r"[^\W_]", name):  # a bare f"{a}.{b}" is seldom a file
                yield from (name, "*" + name) if name.startswith(".") else (name,)
                if re.fullmatch(r"[\w.]+", name):  # for importlib
                    yield f"import {name.rpartition('.')[2]}"


def _folders_of(path: str) -> list[str]:
    """The outermost first."""
    return [path[: slash.end()] for slash in re.finditer("/", path)]


def _is_by_product(entry: Path) -> bool:
    if entry.is_dir():
        return any((entry / marker).exists() for marker in _MARKERS)
    return entry.name.endswith((".zip", ".tar", ".tar.gz", ".tgz")) and entry.is_file() and _is_earlier_output(entry)


def _is_earlier_output(file: Path) -> bool:
    """Whether it is a model's archive or an image. Any other archive may be data that the model reads."""
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                return MANIFEST_FILE in archive.namelist()
        with BoundedTar.open(file) as reader:
            names = [member.name for member in islice(reader, 3)]
    except Exception:  # each reader and each decompressor has its own kinds
        return False
    return any(name.endswith((MANIFEST_FILE, "oci-layout")) or name.startswith("blobs/sha256") for name in names)
