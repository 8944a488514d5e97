"""Tells a file that holds credentials, by its name or by its content."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from emberlet.core.text import decode_text

_DATA = ("json", "yaml", "yml", "toml", "ini", "cfg", "conf", "txt", "properties", "xml", "csv")
_NAMES = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env[._-]*", ".envrc", "*.env", ".flaskenv", ".dev.vars"),
        *(".aws/", ".azure/", ".docker/", ".gnupg/", ".gsutil/", ".huggingface/", ".kaggle/", ".kube/", ".oci/"),
        *(".ssh/", ".secrets/", "secrets/", "**/.config/gcloud/", "**/.config/gh/"),
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_ed25519", "*.ppk", "*.p8"),
        *("*.p12", "*.pfx", "*.jks", "*.keystore", "*.keytab", "*.kdbx", "*.ovpn"),
        *(".netrc", "_netrc", ".git-credentials", ".pypirc", ".npmrc", ".pgpass", ".my.cnf", ".htpasswd", ".boto"),
        *(".s3cfg", ".dockercfg", ".databrickscfg", ".vault-token", ".terraformrc", ".modal.toml", "rclone.conf"),
        *("kubeconfig", "*.kubeconfig", "kaggle.json", "**/.dvc/config.local", "**/huggingface/*token*"),
        *("*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", ".*_history", "*.secret", "*.secrets"),
        *("credentials", ".credentials", "client_secret*.json", "service[-_]account*.json", "*_accesskeys.csv"),
        *(f"{stem}.{end}" for stem in ("*credentials", "secret", "secrets", "*[._-]secrets") for end in _DATA),
        *(f"{stem}{end}" for stem in ("api[-_]key", "apikey", "hf_token", "password") for end in ("", ".txt")),
        "!*.py",  # code is judged by its content
    ]
)
_KEY_SUFFIXES = (".pem", ".key", ".token")  # also those of certificates and of word lists
_BACKUP = re.compile(r"(?:\.(?:bak|backup|old|orig|save|copy|\d{1,8})|~){1,3}$")
_MOST_SCANNED_BYTES = 2 << 20
_MOST_SETTINGS_BYTES = 64 << 10

# Each begins with plain text, which `re` finds many times as fast as one of several alternatives.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{32}",
        r"PuTTY-User-Key-File-\d",
        r"AGE-SECRET-KEY-1[A-Z0-9]{50}",
        *(start + r"(?<!\w....)(?=[A-Z]{0,15}[2-7])[A-Z2-7]{16}\b(?<!EXAMPLE)" for start in ("AKIA", "ASIA")),
        r"AccountKey=[A-Za-z0-9+/]{80}",
        r"AIza(?<![\w+/-]....)[\w-]{35}(?![\w+/-])",
        r"gh[pousr]_(?<![\w-]....)(?![xX]{8})[A-Za-z0-9]{36}",
        r"github_pat_\w{50}",
        r"glpat-[\w-]{20}",
        r"hf_(?<![\w-]...)(?![xX]{8})[A-Za-z0-9]{34,40}\b",
        r"npm_[A-Za-z0-9]{36}\b",
        r"pypi-AgE[\w-]{50}",
        r"sk-(?<![\w-]...)(?![xX]{8})(?:(?:proj|ant|svcacct)-[\w-]{32}|[A-Za-z0-9]{32})",
        r"k_live_[A-Za-z0-9]{24}",
        r"xox[abeprs]-\d{6,}-[A-Za-z0-9-]{10}",
        r"hooks\.slack\.com/services/T\w{5,20}/B\w{5,20}/\w{20}",
        r"client-key-data\"?:\s{0,9}\"?[A-Za-z0-9+/]{8}",
        r"\"auths\"\s*:[\s\S]{0,2000}?\"(?:auth|password|identitytoken)\"\s*:\s*\"[^\"]",
        r"\"terraform_version\"[\s\S]{0,200}?\"lineage\"",
    )
]
_URL_LOGIN = re.compile(r"://(?P<user>[\w.%+-]{0,99}):(?P<password>[^\s/@\"'{]{3,200})@(?P<host>\w[\w.-]{0,99})")
_WEB_URL = re.compile(r"(?:http|ftp)s?://[^\s\"]*")
_EXAMPLE_HOST = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|(?:my|some)?host(?:name)?|(?:.*\.)?example(?:\.\w+)?")

# What follows the last word of a name, in lower case. Quotes are escaped in a notebook.
_VALUE = r"""(?x: s? (?:
      (?:\\?["'])? \]? (?: :[ ]?str )? [ \t]{0,40} (?: := | => | [=:] ) [ \t]{0,40}     # name = value
        (?: (?: \[ | (?:\#.{0,200})? \r?\n (?:\s{0,40}\#.{0,200}\n){0,5} \s{0,40} -[ ] ) \s{0,40} )?  # a list's first
    | (?P<tag> > )                                                                     # <name>value</name>
    | ["']? \s{1,40} value (?: = | :[ ] )                                              # name="..." value="..."
    | (?P<argument> \\?["'],[ ]? ) (?=\\?["'])                                         # getenv("name", "value")
    ) (?: b? \\? (?P<quote>["']) )? (?P<value> [^\s"'\\,<\]]{1,2000}+ )
    (?P<end> \\?["'] | </ | [ \t]{0,40} (?: [,\]\#\r\n] | \Z ) )? )"""
_ASSIGNMENTS = [re.compile(word + _VALUE) for word in ("pass(?:word|wd|phrase)?", "pwd", "secret", "key", "token")]
_BEARER = re.compile(r"Bearer ([\w.~+/=-]{20,2000})")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_.-"
_GETENV = re.compile(r"(?:getenv|putenv|get|setdefault)\(\\?[\"']\w*$")
# Any of these is a credential if its value is random.
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pass|pwd|secret|token"
    r"|(?:api|app|secret|access|private|account|auth|master|signing|encryption|license|subscription)[-_.]?key)s?$"
)
_CURSOR_NAME = re.compile(r"(?:page|next|continuation|request|change|update|action|idempotency|publickey)[-_]?token")
# These are credentials even if a person chose the value. Not so `reset_password`, `top_secret` or `eos_token`.
_PASSWORD_NAME = re.compile(
    r"(?!.*(?:reset|forgot|change|confirm|enter|invalid|wrong|show|hide|use_|has_|is_))"
    r"(?:.*(?:pass(?:word|wd|phrase)|[-_.](?:pass|pwd)|(?:api|secret|access)[-_.]?keys?)"
    r"|(?:.*(?:client|app|api|jwt|session|webhook|shared)[-_.]?)?secret|.*(?:access|auth|api|refresh|hf|bot)[-_.]?token)"
)
# A variable, a label, a template, or the place where the credential is kept.
_REFERENCE = re.compile(
    r"[$<{%/.~*(\[!&|>@].*|[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|(?i:null|none)|(?:arn|env|file|vault|ssm|op|https?):.*"
    r"|[a-z\d_.-]+(?:/[a-z][a-z_.-]*\d{0,2})+|.*\.(?:txt|json|ya?ml|pem|key)|\w+\.(?:[A-Z]+[a-z]+)++|.*[({].*"
)
_PLACEHOLDER = re.compile(
    r"(?i)(?:your|change|replace|insert|enter|todo).*|.*(?:example|dummy|fake|sample|placeholder|redacted|xxxx|[.*]{3}).*"
    r"|(?:password|passwd|pass|pwd|secret|token|key|api|my|some|test(?:ing)?|db|user|here|foo|bar|123(?:456?|4)?|[-_*x])++"
    r"|true|false|yes|no|off|empty|required|optional|str|string|tiger|postgres|guest"
)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+/]{6,}")
_CHARACTER_CLASS_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_SETTINGS_PATH = re.compile(r"config|setting|requirements|constraints|(?<![a-z])(?:env|db|database|auth)(?![a-z])")
_DATA_PATH = re.compile(r"locale|i18n|translation|message|vocab|words|label|rules|intent|(?:^|/)(?!db|ci)[a-z]{2}\.")

_Kind = Literal["code", "settings", "data", "prose"]


def has_secret_name(path: str) -> bool:
    name = _BACKUP.sub("", path.lower())
    return name.endswith(_KEY_SUFFIXES) or _NAMES.match_file(name)


def is_secret_by_name(path: str, file: Path) -> bool:
    """`path` is its name in the model. A link may have a harmless name, so its target's counts too."""
    is_certificate = file.suffix in _KEY_SUFFIXES and _is_certificate(text_of(file))
    return not is_certificate and any(map(_NAMES.match_file, _names_of(path, file)))


def is_key_file(path: str, file: Path) -> bool:
    """Whether it has a key's suffix, and is neither a certificate nor a list of words."""
    if not any(name.endswith(_KEY_SUFFIXES) for name in _names_of(path, file)):
        return False
    words = (text := text_of(file)).split()
    return not _is_certificate(text) and (len(words) < 2 or any(map(_is_random, words)))


def line_of_secret(path: str, file: Path, *, is_essential: bool = False) -> int | None:
    """The number of a line that holds a credential."""
    text, kind = text_of(file), _kind_of(path)
    # A sample, or a large data set, may well be about passwords.
    random_only = kind == "prose" or (kind == "data" and (is_essential or len(text) > _MOST_SETTINGS_BYTES))
    # The URLs in a data set are not its owner's. A small JSON file may be settings, whatever its name.
    is_data_set = kind == "data" and (random_only or file.suffix != ".json")
    text_to_parse = _WEB_URL.sub(lambda url: " " * len(url[0]), text) if is_data_set else text
    offsets = [
        *(found.start() for token in _TOKENS if (found := token.search(text))),
        *(found.start() for found in _BEARER.finditer(text) if _is_random(found[1])),
        *(found.start() for found in _URL_LOGIN.finditer(text_to_parse) if _is_real_login(found, kind)),
        *_secret_assignments(text_to_parse, kind, random_only=random_only),
    ]
    return text.count("\n", 0, min(offsets)) + 1 if offsets else None


def text_of(file: Path) -> str:
    """Its start, in ASCII so that a change of case moves nothing. A binary file has none."""
    with file.open("rb") as opened:
        data = opened.read(_MOST_SCANNED_BYTES)
    with suppress(ValueError):  # a legacy encoding, or a character cut in two: the ASCII in it is still readable
        data = decode_text(data).encode()
    return "" if b"\0" in data[:4096] else data.decode("ascii", "replace")


def _names_of(path: str, file: Path) -> list[str]:
    target = file.resolve()
    names = [path] if target.as_posix().endswith(path) else [path, f"{target.parent.name}/{target.name}"]
    return [_BACKUP.sub("", name.lower()) for name in names]


def _is_certificate(text: str) -> bool:
    return bool(re.search("-----BEGIN (?:CERTIFICATE|PUBLIC KEY)", text)) and "PRIVATE KEY" not in text


def _kind_of(path: str) -> _Kind:
    name = _BACKUP.sub("", path.lower())
    suffix = Path(name).suffix[1:]
    if suffix in ("py", "pyi", "ipynb", "js", "ts", "r", "java", "go", "rb", "c", "h", "cpp"):
        return "code"
    if suffix in ("md", "rst", "html", "css") or Path(name).name in ("readme", "readme.txt", "metadata"):
        return "prose"
    if suffix in ("json", "txt") or _DATA_PATH.search(name):
        return "settings" if _SETTINGS_PATH.search(Path(name).name) else "data"
    return "data" if suffix in ("csv", "tsv", "jsonl", "ndjson", "key", "token") else "settings"


def _is_random(value: str) -> bool:
    """Letters, digits and cases take turns far more often in a generated key than in words."""
    runs = "".join(_RANDOM_RUN.findall(value))
    turns = len(_CHARACTER_CLASS_RUN.findall(runs))
    is_hex = re.fullmatch(r"(?=.*[a-f])[\da-f]{32,}", value.replace("-", ""))
    return bool(is_hex or (len(runs) >= 16 and turns >= max(6, len(runs) / 4))) and not _PLACEHOLDER.fullmatch(value)


def _is_real_login(url: re.Match[str], kind: _Kind) -> bool:
    user, password, host = url.groups()
    if _is_random(password):
        return True
    is_lure = re.search(r"^www\.|\.(?:com|net|org)$", user)  # as in http://bank.com:login@elsewhere
    is_example = password == user or _EXAMPLE_HOST.fullmatch(host) or (kind == "prose" and password.isalpha())
    return not (is_lure or is_example or _REFERENCE.fullmatch(password) or _PLACEHOLDER.fullmatch(password))


def _secret_assignments(text: str, kind: _Kind, *, random_only: bool) -> Iterator[int]:
    """The offset of each value that is given to a name such as `password` or `API_KEY`."""
    lower = text.lower()
    for found in (found for pattern in _ASSIGNMENTS for found in pattern.finditer(lower)):
        before = lower[max(0, found.start() - 60) : found.start()]
        lead = before.rstrip(_NAME_CHARACTERS)
        name = before[len(lead) :] + re.split(r"[^a-z]", found[0], maxsplit=1)[0]
        value = text[slice(*found.span("value"))]
        if not _SECRET_NAME.search(name) or _CURSOR_NAME.search(name) or lead.endswith(":"):  # the last is in an ARN
            continue
        is_expression = kind == "code" and not found["quote"] and " " in lower[found.start() : found.start("value")]
        if is_expression or (found["argument"] and not _GETENV.search(before)):
            continue
        is_literal = found["end"] is not None and (found["quote"] or kind != "code")
        plain = re.sub(r"[!&|>@(]", "#", value) if found["quote"] else value  # in quotes, these are not syntax
        is_chosen = is_literal and not random_only and _is_chosen_password(name, plain, kind)
        if is_chosen or (_is_random(value) and not _REFERENCE.fullmatch(value.lstrip("/"))):
            yield found.start("value")


def _is_chosen_password(name: str, value: str, kind: _Kind) -> bool:
    if not _PASSWORD_NAME.fullmatch(name) or _REFERENCE.fullmatch(value) or not value.isascii():
        return False
    if kind == "settings" and name.endswith("keys"):  # a server accepts whatever such a list holds
        return value[0].isalnum()
    if len(value) < 6 or _PLACEHOLDER.fullmatch(value):
        return False
    if kind == "settings":
        return not (value.isdigit() and name == "secret")
    is_words = re.fullmatch(r"[A-Za-z_.:-]+(?:[_-]\d+)?|[\d.e-]+}*", value)
    # In data, words are a translation or a label. In code they may be the name of a field or a header.
    return not is_words or (kind == "code" and not re.search(r"(?i)pass|pwd|secret|key|token|auth", value))
