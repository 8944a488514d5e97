"""The bases that the tests build on."""

import os
import platform
import subprocess

from support.images import Base, symlink, tar_of
from support.tools import ROOT, missing, require

TOOLS = ROOT / ".tools"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}[platform.machine()]
OTHER_ARCHITECTURE = {"amd64": "arm64", "arm64": "amd64"}[ARCHITECTURE]
DEBIAN_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM_LIBRARIES = (
    "ld-linux-aarch64.so.1 ld-linux-x86-64.so.2 libdl.so.2 libgcc_s.so.1 libm.so.6 libpthread.so.0 librt.so.1 "
    "libstdc++.so.6 libutil.so.1 libz.so.1"
)


def tool(name):
    if not (TOOLS / name).exists():
        missing(f".tools/{name} is not installed: run .ci/install-tools")
    return TOOLS / name


def require_root():
    if os.geteuid():
        missing("making a base and running containers needs root")


def skeleton_files(python="3.11.2", glibc="2.36", prefix="usr"):
    """Just enough for a build to read, though nothing in it runs. By default it needs the same wheels as Debian."""
    version = python.rpartition(".")[0]
    return {
        f"{prefix}/bin/python{version}": f"\0{python}\0".encode(),
        f"{prefix}/bin/python3": symlink(f"python{version}"),
        f"{prefix}/lib/python{version}/os.py": b"sep = '/'\n",
        "lib64": symlink("usr/lib64"),
        "usr/lib64/libc.so.6": f"GNU C Library stable release version {glibc}.".encode(),
        **{f"usr/lib64/{name}": b"" for name in SYSTEM_LIBRARIES.split()},
    }


def skeleton(*upper_layers, settings=None, **options):
    return Base([tar_of(layer) for layer in (skeleton_files(**options), *upper_layers)], settings or {}, ARCHITECTURE)


def debian():
    """Debian 12 with Python 3.11 and pip, and Lambda's emulator where AWS's images keep it."""
    extras = tar_of({"usr/local/bin/aws-lambda-rie": tool("aws-lambda-rie")})
    return Base([_debian_root(), extras], {"Env": [DEBIAN_PATH], "Cmd": ["bash"]}, ARCHITECTURE)


def lambda_stand_ins():
    """Like AWS's image: two architectures, Python 3.12 under /var/lang, its own entry point and its own packages."""
    prefix = tool("python3.12").resolve()
    stdlib = (path for path in (prefix / "lib/python3.12").rglob("*") if path.suffix in (".py", ".so"))
    wanted = [prefix / "bin/python3.12", *prefix.glob("lib/*.so*"), *stdlib]
    python = {f"var/lang/{path.relative_to(prefix)}": path for path in wanted if "site-packages" not in path.parts}
    python |= {
        "var/lang/bin/python3": symlink("python3.12"),
        "var/lang/lib/python3.12/site-packages/awslambdaric/__init__.py": b"raise ImportError('the copy in the base')",
        "var/lang/lib/python3.12/site-packages/only_in_base.py": b"",
    }
    settings = {
        "Env": ["PATH=/var/lang/bin:/usr/local/bin:/usr/bin/:/bin:/opt/bin", "LAMBDA_TASK_ROOT=/var/task"],
        "Entrypoint": ["/lambda-entrypoint.sh"],
        "WorkingDir": "/var/task",
    }
    foreign = tar_of(skeleton_files("3.12.0", glibc="2.34", prefix="var/lang"))
    return Base([foreign], settings, OTHER_ARCHITECTURE), Base(
        [*debian().layers, tar_of(python)], settings, ARCHITECTURE
    )


def _debian_root():
    require_root()
    root = TOOLS / "bookworm.tar"
    if not root.exists():
        require("mmdebstrap")
        draft = root.with_name(f"draft-{os.getpid()}.tar")
        packages = "--include=python3,python3-pip,ca-certificates,libstdc++6"
        trimmed = [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale", "man")]
        subprocess.run(
            ["mmdebstrap", "--quiet", "--variant=essential", packages, *trimmed, "bookworm", draft], check=True
        )
        draft.rename(root)
    return root.read_bytes()
