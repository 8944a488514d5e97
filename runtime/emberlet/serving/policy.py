"""What to load and unload next. Pure functions: they keep no state and touch nothing."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from emberlet.settings.parsers import VersionPolicy


class Step(NamedTuple):
    action: Literal["load", "unload"]
    version: int


class LoadFailure(NamedTuple):
    """A failed load. It applies only while the files are unchanged."""

    fingerprint: str
    attempts: int
    retry_at: float  # infinite once the retries are spent


def next_step(
    found: Mapping[int, str],
    loaded: Mapping[int, str],
    failures: Mapping[int, LoadFailure],
    policy: VersionPolicy,
    labelled: Collection[int],
    now: float,
) -> Step | None:
    """`found` and `loaded` give each version's fingerprint. A load always comes before the unload that it allows."""

    def is_backing_off(version: int) -> bool:
        failure = failures.get(version)
        return failure is not None and failure.fingerprint == found[version] and now < failure.retry_at

    # A version that cannot load is skipped, so the one that it would replace stays loaded.
    usable = sorted((version for version in found if version in loaded or not is_backing_off(version)), reverse=True)
    chosen = [version for version in usable if policy.specific is None or version in policy.specific][: policy.latest]
    wanted = [version for version in usable if version in chosen or version in labelled]
    for version in wanted:
        if loaded.get(version) != found[version] and not is_backing_off(version):
            return Step("load", version)
    # With nothing to take over, as when the folder has vanished, what is loaded goes on serving.
    surplus = [version for version in loaded if version not in wanted and version not in labelled]
    return Step("unload", min(surplus)) if surplus and chosen else None


def after_failure(earlier: LoadFailure | None, fingerprint: str, retries: int, wait: float, now: float) -> LoadFailure:
    attempts = 1 + (earlier.attempts if earlier and earlier.fingerprint == fingerprint else 0)
    return LoadFailure(fingerprint, attempts, now + wait if attempts <= retries else float("inf"))


def settled(seen: Mapping[int, str], seen_before: Mapping[int, str], trusted: Mapping[int, str]) -> dict[int, str]:
    """A version that changed since the last poll may still be being written, so it keeps its trusted fingerprint."""
    steady = {version: fingerprint for version, fingerprint in seen.items() if seen_before.get(version) == fingerprint}
    return {version: trusted[version] for version in seen if version in trusted} | steady


class Resident(NamedTuple):
    name: str
    size: int
    last_used: float
    idle: bool


def evictions(residents: Iterable[Resident], excess: int) -> list[str]:
    """The idle models to unload, least recently used first, to free `excess` bytes or as many as they hold."""
    chosen = []
    for resident in sorted((each for each in residents if each.idle), key=lambda each: each.last_used):
        if excess <= 0:
            break
        chosen.append(resident.name)
        excess -= resident.size
    return chosen
