"""Solves and installs conda-forge's packages for any platform, with rattler. No package's script is ever run."""

import asyncio
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from emberlet.core.errors import EmberletError
from emberlet.model.hints import CONDA_NAMES
from emberlet.model.system_packages import package_name
from emberlet_packager import progress
from emberlet_packager.atomic import atomic_output
from emberlet_packager.caches import entry_for

if TYPE_CHECKING:
    import rattler

LINUX_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_OLDEST_GLIBC = (2, 28)  # that a base may have


class Solution(NamedTuple):
    subdir: str
    named: list[str]  # the packages that were asked for
    records: list[Path]  # one file for each package, as the channel describes it

    @property
    def names(self) -> list[str]:
        return [file.stem for file in self.records]

    @property
    def has_compiler(self) -> bool:
        return any(name.startswith(("gcc_impl", "clang-")) for name in self.names)

    @property
    def pins(self) -> list[str]:
        return sorted("{name}={version}={build}".format(**json.loads(file.read_bytes())) for file in self.records)


def solve(specs: Sequence[str], subdir: str, glibc: tuple[int, int] | None) -> Solution:
    """The first answer is kept, so the samples and every later image get the same builds, and need no network."""
    specs, cutoff = sorted(set(specs)), _cutoff()
    # Builds for the oldest glibc suit this machine and every base alike.
    versions = sorted({min(glibc, _OLDEST_GLIBC), glibc}) if glibc else [None]
    entries = [entry_for("environments", ["conda", *specs, subdir, str(each), str(cutoff)]) for each in versions]
    if not (folder := next((entry for entry in entries if entry.exists()), None)):
        with progress.step(f"Resolving {', '.join(specs)} for {subdir}"):
            position, records = _solve_for_first(specs, subdir, versions, cutoff)
        with atomic_output(folder := entries[position]) as draft:
            draft.mkdir()
            for record in records:
                (draft / f"{record.name.normalized}.json").write_text(record.to_json(), encoding="utf-8")
    return Solution(subdir, sorted(set(map(package_name, specs))), sorted(folder.glob("*.json")))


def install(solution: Solution, folder: Path, used_at: str) -> None:
    """Paths inside the packages' files will begin with `used_at`. Each download is checked against its hash."""
    import rattler

    records = []
    for file in solution.records:
        fields = json.loads(file.read_bytes())
        record = rattler.PackageRecord.from_index_json(file, fields["size"], fields.get("sha256"), fields.get("md5"))
        records.append(rattler.RepoDataRecord(record, fields["fn"], fields["url"], fields["channel"]))
    installing = rattler.install(
        records,
        folder,
        platform=rattler.Subdir(solution.subdir),
        execute_link_scripts=False,
        show_progress=False,
        client=_client(),
        alternative_target_prefix=used_at,
    )
    try:
        with progress.step(f"Installing {', '.join(solution.named)} from conda-forge ({len(records)} packages)"):
            asyncio.run(installing)
    except Exception as error:  # rattler's have no common base
        raise EmberletError(f"cannot install the system packages: {error}") from None
    if scripts := sorted(file.name[1:].removesuffix("-post-link.sh") for file in folder.glob("bin/.*-post-link.sh")):
        progress.say(f"The install scripts of {', '.join(scripts)} are not run; try what you use of them in a sample")


def _solve_for_first(
    specs: list[str], subdir: str, versions: Sequence[tuple[int, int] | None], cutoff: datetime | None
) -> "tuple[int, list[rattler.RepoDataRecord]]":
    import rattler
    from rattler.exceptions import SolverError

    gateway, problem = rattler.Gateway(client=_client()), ""
    for position, glibc in enumerate(versions):
        try:
            solving = rattler.solve(
                ["conda-forge"],
                specs,
                gateway,
                [subdir, "noarch"],  # type: ignore[list-item]
                virtual_packages=_linux_with(glibc) if glibc else rattler.VirtualPackage.detect(),
                exclude_newer=cutoff,
            )
            return position, asyncio.run(solving)
        except SolverError as error:
            problem = f"{str(error).strip()}\n{_naming_advice(specs)}"
        except Exception as error:
            problem = str(error)
            break
    raise EmberletError(f"cannot get {', '.join(specs)} from conda-forge for {subdir}: {problem}")


def _linux_with(glibc: tuple[int, int]) -> "list[rattler.GenericVirtualPackage]":
    from rattler import BuildString, GenericVirtualPackage, PackageName, Version

    system = {"__unix": "0", "__linux": "4.18", "__glibc": "{}.{}".format(*glibc)}
    return [GenericVirtualPackage(PackageName(name), Version(at), BuildString("0")) for name, at in system.items()]


def _naming_advice(specs: Sequence[str]) -> str:
    known = [f"{name} is {CONDA_NAMES[name]}" for name in map(package_name, specs) if name in CONDA_NAMES]
    where = f"there, {' and '.join(known)}" if known else "look them up at https://conda-forge.org/packages"
    return f"system_packages takes conda-forge's names, which may differ from apt's: {where}"


def _client() -> "rattler.Client":
    """With the mirrors and proxies of ~/.config/rattler/config.toml."""
    import rattler

    try:
        return rattler.Client.from_config(rattler.Config.load_from_default_locations("rattler"))
    except Exception as error:
        raise EmberletError(f"rattler's settings cannot be used: {error}") from None


def _cutoff() -> datetime | None:
    """One date holds back the wheels and these packages alike. uv also takes spans of time, which fix nothing."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(os.environ.get("UV_EXCLUDE_NEWER", ""))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
