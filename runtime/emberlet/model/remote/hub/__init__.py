"""hf://: the files that one model needs, from one commit of a Hugging Face repository, as a model folder."""

import logging
import os
import shutil
from collections.abc import Collection
from functools import partial

import orjson

from emberlet.core.registry import TASK_FILES
from emberlet.model.checkpoint import VOCABULARIES, Checkpoint
from emberlet.model.config import name_from
from emberlet.model.manifest import MANIFEST_FILE, Origin
from emberlet.model.remote.errors import DownloadError, retrying
from emberlet.model.remote.hub.address import DEFAULT_REVISION, WRONG_FORM, Address, parse_address
from emberlet.model.remote.hub.client import Commit, Repository, endpoint
from emberlet.model.remote.hub.selection import GRAPH, select, select_external_data
from emberlet.model.remote.progress import notify
from emberlet.model.remote.transfer import Transfer, fingerprint
from emberlet.settings import Settings

_CONFIGS = ("config.json", "config_sentence_transformers.json", "modules.json")  # all that `Checkpoint` reads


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
    forms = select(files, address.path)
    origin = Origin(f"hf://{address.repository}", commit.sha, address.path)
    placed: dict[str, str] = {}

    def copy_each(sources: dict[str, str], first: Collection[str] = ()) -> None:
        """With `first`, it leaves the others for later, but refuses now if they are too large."""
        wanted = {name: source for name, source in sources.items() if placed.get(name) != source}
        transfer.check_size(sum(files[source].size for source in wanted.values()))
        for name, source in wanted.items():
            if not first or name in first:
                repository.copy(commit.sha, files[source], name)
                placed[name] = source

    def copy_graph() -> bool:
        """False, with nothing left of it, if the checkpoint serves the model's task and the graph does not."""
        can_export = any(name.endswith(".safetensors") for name in forms.checkpoint)
        if can_export and transfer.to_export:
            return False
        described = Checkpoint(str(origin), transfer.target, forms.graph)
        copy_each(forms.graph, _CONFIGS)
        if not (can_export and described.lacks_tokenizer_json and VOCABULARIES & forms.checkpoint.keys()):
            copy_each(forms.graph)
            if not can_export or described.is_whole(transfer.place(GRAPH)):
                copy_each(select_external_data(files, forms.graph[GRAPH], transfer.place(GRAPH)))
                return True
        shutil.rmtree(transfer.target)
        placed.clear()
        return False

    notify(f"Fetching {origin}")
    if not (forms.graph and copy_graph()):
        copy_each(forms.checkpoint, _CONFIGS)
        if transfer.admit:
            transfer.admit(Checkpoint(address.repository, transfer.target, forms.checkpoint))
        copy_each(forms.checkpoint)
    # A manifest that lists no files carries the name and the origin to whoever opens or packs the folder.
    ours = {"formatVersion": 1, "origin": origin._asdict(), "files": {}}
    manifest = {"model": {"modelName": name_from(address.name)}, "emberlet": ours}
    transfer.write(transfer.place(MANIFEST_FILE), [orjson.dumps(manifest)])
