"""hf://: the files that one model needs, from one commit of a Hugging Face repository, as a model folder."""

import logging
import os
from functools import partial

import orjson

from emberlet.core.registry import TASK_FILES
from emberlet.model.config import name_from
from emberlet.model.manifest import FORMAT_VERSION, MANIFEST_FILE, Origin
from emberlet.model.remote.errors import DownloadError, retrying
from emberlet.model.remote.hub.address import DEFAULT_REVISION, WRONG_FORM, Address, parse_address
from emberlet.model.remote.hub.client import Commit, Repository, endpoint
from emberlet.model.remote.hub.selection import GRAPH, select, select_external_data
from emberlet.model.remote.progress import notify
from emberlet.model.remote.transfer import Transfer, fingerprint
from emberlet.settings import Settings


def segments(url: str) -> tuple[str, ...]:
    owner, name, revision, path = parse_address(url)
    pinned = f"@{revision or DEFAULT_REVISION}" if revision or path else ""
    return tuple(filter(None, ("hf://", owner, name, pinned, *path.split("/"))))


def list_versions(url: str, settings: Settings) -> dict[int, tuple[str, str]]:
    return {}


def download(url: str, transfer: Transfer) -> bool:
    if not (address := parse_address(url)).name:
        raise DownloadError(WRONG_FORM)
    if transfer.checksum:
        raise DownloadError("a checksum is for a single file; pin a repository with @COMMIT")
    # A cached copy is stale if it came from another hub, or if the list of task files has changed since.
    scope = fingerprint((endpoint(), TASK_FILES))
    cached_scope, _, cached = (transfer.cached_revision or "").partition(" ")
    cached = cached if cached_scope == scope else ""
    if cached and (cached == address.revision or _is_offline()):
        return False
    if _is_offline():
        raise DownloadError("HF_HUB_OFFLINE is set, and Emberlet's cache has no copy")

    repository = Repository(address.repository, transfer)
    resolve = partial(repository.resolve, address.revision or DEFAULT_REVISION)
    try:
        commit = resolve() if cached else retrying(url, transfer.settings, resolve)
    except DownloadError as error:
        if not (cached and error.retryable):
            raise
        notify(f"Using the cached copy of {url}, from commit {cached}: {error}", logging.WARNING)
        return False
    if transfer.check and commit.id and commit.id.lower() != address.repository.lower():
        transfer.check(url.replace(address.repository, commit.id, 1))  # it has moved, perhaps to another owner
    if commit.sha == cached:
        return False
    _copy(repository, address, commit, transfer)
    transfer.revision = f"{scope} {commit.sha}"
    return True


def _is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes")


def _copy(repository: Repository, address: Address, commit: Commit, transfer: Transfer) -> None:
    files = repository.files(commit.sha)
    chosen = select(files, address.path, to_export=transfer.to_export)
    origin = Origin(f"hf://{address.repository}", commit.sha, address.path)

    def copy_each(sources: dict[str, str]) -> None:
        transfer.check_size(sum(files[source].size for source in sources.values()))
        for name, source in sources.items():
            repository.copy(commit.sha, files[source], name)

    notify(f"Fetching {origin}")
    copy_each(chosen)
    if GRAPH in chosen:
        copy_each(select_external_data(files, chosen[GRAPH], transfer.place(GRAPH)))
    # A manifest that lists no files carries the name and the origin to whoever opens or packs the folder.
    ours = {"formatVersion": FORMAT_VERSION, "origin": origin._asdict(), "files": {}}
    manifest = {"model": {"modelName": name_from(address.name)}, "emberlet": ours}
    transfer.write(transfer.place(MANIFEST_FILE), [orjson.dumps(manifest)])
