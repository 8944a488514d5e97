"""Tells a file that holds credentials, by its name or by its content."""

import re
from pathlib import Path

from pathspec import GitIgnoreSpec

_DATA = ("json", "yaml", "yml", "toml", "ini", "cfg", "conf", "txt", "properties", "xml", "csv")
_NAMES = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env[._-]*", ".envrc", "*.env", ".flaskenv", ".dev.vars"),
        *(".aws/", ".azure/", ".docker/", ".gnupg/", ".gsutil/", ".huggingface/", ".kaggle/", ".kube/", ".oci/"),
        *(".ssh/", ".secrets/", "secrets/", "**/.config/gcloud/", "**/.config/gh/"),
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_rsa", "*_ed25519", "*.ppk", "*.pem", "*.key", "*.p8"),
        *("*.p12", "*.pfx", "*.jks", "*.keystore", "*.keytab", "*.kdbx", "*.ovpn"),
        *(".netrc", "_netrc", ".git-credentials", ".pypirc", ".npmrc", ".pgpass", ".my.cnf", ".htpasswd", ".boto"),
        *(".s3cfg", ".dockercfg", ".databrickscfg", ".vault-token", ".terraformrc", ".modal.toml", "rclone.conf"),
        *("kubeconfig", "*.kubeconfig", "kaggle.json", "**/.dvc/config.local", "**/huggingface/*token*"),
        *("*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", ".*_history", "*.secret", "*.secrets", "*.token"),
        *("credentials", ".credentials", "client_secret*.json", "service[-_]account*.json", "*_accesskeys.csv"),
        *(f"{stem}.{end}" for stem in ("*credentials", "secret", "secrets", "*[._-]secrets") for end in _DATA),
        *(f"{stem}{end}" for stem in ("api[-_]key", "apikey", "hf_token", "password") for end in ("", ".txt")),
        "!*.py",  # code is judged by its content
    ]
)
_MOST_SCANNED_BYTES = 2 << 20
_MOST_SETTINGS_BYTES = 64 << 10

# Each begins with plain text, which `re` finds many times as fast as one of several alternatives.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        rb"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{32}",
        rb"PuTTY-User-Key-File-\d",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{50}",
        *(rb"%s(?<!\w....)(?=[A-Z]{0,15}[2-7])[A-Z2-7]{16}\b(?<!EXAMPLE)" % start for start in (b"AKIA", b"ASIA")),
        *(
            rb"%s[\"']?\s{0,9}[=:]\s{0,9}[\"']?[A-Za-z0-9+/]{40}(?<!EXAMPLEKEY)" % name
            for name in (b"secret_access_key", b"SECRET_ACCESS_KEY", b"SecretAccessKey")
        ),
        rb"AccountKey=[A-Za-z0-9+/]{80}",
        rb"AIza(?<![\w+/-]....)[\w-]{35}(?![\w+/-])",
        rb"gh[pousr]_(?<![\w-]....)(?![xX]{8})[A-Za-z0-9]{36}",
        rb"github_pat_\w{50}",
        rb"glpat-[\w-]{20}",
        rb"hf_(?<![\w-]...)(?![xX]{8})[A-Za-z0-9]{34,40}\b",
        rb"npm_[A-Za-z0-9]{36}\b",
        rb"pypi-AgE[\w-]{50}",
        rb"sk-(?<![\w-]...)(?![xX]{8})(?:(?:proj|ant|svcacct)-[\w-]{32}|[A-Za-z0-9]{32})",
        rb"k_live_[A-Za-z0-9]{24}",
        rb"xox[abeprs]-\d{6,}-[A-Za-z0-9-]{10}",
        rb"hooks\.slack\.com/services/T\w{5,20}/B\w{5,20}/\w{20}",
        rb"client-key-data\"?:\s{0,9}\"?[A-Za-z0-9+/]{8}",
        rb"\"auths\"\s*:[\s\S]{0,2000}?\"(?:auth|password|identitytoken)\"\s*:\s*\"[^\"]",
        rb"\"terraform_version\"[\s\S]{0,200}?\"lineage\"",
        rb"://[\w.%+-]{0,99}:(?!(?i:pass(?:word|wd)?|pwd|secret|token|x+)@)[^\s/:@\"'$<{*%][^\s/@\"'{]{2,199}@\w",
    )
]
_SETTINGS_SUFFIXES = ("", ".sh", *(f".{end}" for end in _DATA if end != "csv"))
# A value that is one word, with a letter, and is no variable, placeholder, path or keyword.
_SETTING = re.compile(
    rb"(?im)(?:passw(?:or)?d|secret|(?:api|secret|access|private)[-_]?key|(?:access|auth|api|refresh|hf|bot)[-_]?token)"
    rb"[\"']?[ \t]*[=:][ \t]*[\"']?(?![$<{%/.~]|your|change|xxx|none|null|true|false)"
    rb"(?=[^\s\"',]{0,200}[a-z])(?=[^\s\"',]{0,200}[\d!@#_-])[^\s\"',]{6,200}(?:[\"']|[ \t]*\r?$|[ \t]+#)"
)


def has_secret_name(path: str) -> bool:
    return _NAMES.match_file(path.lower())


def is_secret(path: str, file: Path, *, by_name_only: bool = False) -> bool:
    """`path` is its name in the model. A link may have a harmless name, so its target's counts too."""
    target = file.resolve()
    names = [path] if target.as_posix().endswith(path) else [path, f"{target.parent.name}/{target.name}"]
    text = _text_of(file)
    is_certificate = re.search(rb"-----BEGIN (?:CERTIFICATE|PUBLIC KEY)", text) and b"PRIVATE KEY" not in text
    if any(map(has_secret_name, names)) and not (is_certificate and file.suffix in (".pem", ".key")):
        return True
    return not by_name_only and any(token.search(text) for token in _TOKENS)


def sets_a_secret(file: Path) -> bool:
    """Whether it is a settings file with a line such as `password: hunter2`. That is less sure than `is_secret`."""
    is_settings = file.suffix.lower() in _SETTINGS_SUFFIXES and file.stat().st_size <= _MOST_SETTINGS_BYTES
    return is_settings and bool(_SETTING.search(_text_of(file)))


def _text_of(file: Path) -> bytes:
    with file.open("rb") as opened:
        start = opened.read(4096)
        if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16, as PowerShell writes
            return (start + opened.read(_MOST_SCANNED_BYTES)).replace(b"\0", b"")
        return b"" if b"\0" in start else start + opened.read(_MOST_SCANNED_BYTES)
