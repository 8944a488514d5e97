"""The pure rules, one test for each."""

import math

import pytest

from emberlet.serving.policy import LoadFailure, Resident, after_failure, evictions, next_step, settled
from emberlet.settings.parsers import version_policy


def step(found, loaded, policy="latest", failed=(), labelled=(), now=0):
    found, loaded = (dict.fromkeys(each, "same") if isinstance(each, list) else each for each in (found, loaded))
    failures = {version: LoadFailure("same", 1, retry_at=10) for version in failed}
    return next_step(found, loaded, failures, version_policy(policy), labelled, now)


RULES = {
    "the new version loads before the old one goes": (step([1, 2], [1]), ("load", 2)),
    "then the old one goes": (step([1, 2], [1, 2]), ("unload", 1)),
    "then nothing is left to do": (step([1, 2], [2]), None),
    "a failed version never displaces a good one": (step([1, 2], [1], failed=[2]), None),
    "at a start, the one before it stands in": (step([1, 2], [], failed=[2]), ("load", 1)),
    "it is tried again when its time comes": (step([1, 2], [1], failed=[2], now=10), ("load", 2)),
    "or as soon as its files change": (step({1: "same", 2: "new"}, [1], failed=[2]), ("load", 2)),
    "a loaded version is reloaded when its files change": (step({1: "new"}, [1]), ("load", 1)),
    "and stays as it was if that fails": (step([1, 2], {2: "old"}, failed=[2]), None),
    "removing the latest rolls back, loading first": (step([1], [2]), ("load", 1)),
    "with nothing to take over, nothing goes": (step([2], [1], failed=[2]), None),
    "latest N keeps N": (step([1, 2, 3], [1, 2, 3], "latest:2"), ("unload", 1)),
    "all keeps all, newest first": (step([1, 2, 3], [3], "all"), ("load", 2)),
    "specific ignores the rest": (step([1, 2, 3], [], "specific:1,9"), ("load", 1)),
    "a label keeps its version": (step([1, 2], [1, 2], labelled=[1]), None),
    "and brings it in": (step([1, 2], [2], labelled=[1]), ("load", 1)),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_next_step(rule):
    actual, expected = RULES[rule]
    assert actual == expected


def test_retries_run_out_until_the_files_change():
    first = after_failure(None, "a", retries=1, wait=5, now=100)
    second = after_failure(first, "a", retries=1, wait=5, now=200)
    assert (first.retry_at, second.retry_at) == (105, math.inf)
    assert after_failure(second, "b", retries=1, wait=5, now=300).retry_at == 305


def test_files_count_only_once_they_have_stopped_changing():
    assert settled({1: "b", 2: "x", 3: "y"}, seen_before={1: "a", 3: "y"}, trusted={1: "a", 4: "z"}) == {1: "a", 3: "y"}


def test_the_least_recently_used_idle_models_go_and_no_more():
    residents = [Resident("new", 5, 9, True), Resident("busy", 5, 1, False), Resident("old", 5, 2, True)]
    assert [evictions(residents, excess) for excess in (0, 5, 6, 99)] == [[], ["old"], ["old", "new"], ["old", "new"]]
