"""The page as one file, and a Content-Security-Policy that admits its own script and style and no others.

One file needs no key for its parts, no guess at a stage's prefix, and on Lambda only one invocation.
"""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

_FOLDER = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)


@cache
def document(path: str) -> tuple[bytes, str]:
    """`path` is the page's own, below any prefix."""
    style, script = _read("style.css"), _with_imports("main.js", set())
    html = (
        _read("page.html")
        .replace('data-path="/"', f'data-path="{path}"')
        .replace('<link rel="stylesheet" href="style.css">', f"<style>{style}</style>")
        .replace(' src="scripts/main.js">', f">{script}")
    )
    policy = [
        "default-src 'none'",
        f"style-src {_digest(style)}",
        f"script-src {_digest(script)}",
        "connect-src 'self'",
        "img-src blob: data:",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",  # so no string can become markup
    ]
    return html.encode(), "; ".join(policy)


def _with_imports(name: str, seen: set[str]) -> str:
    """A module, after those that it imports. They then share one scope, so their top-level names must differ."""
    if name in seen:
        return ""
    seen.add(name)
    source = _read(f"scripts/{name}")
    return "".join(_with_imports(each, seen) for each in _IMPORT.findall(source)) + _IMPORT.sub("", source)


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")  # with LF endings, as a browser hashes it


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
