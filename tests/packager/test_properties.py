"""Whatever the packager's parsers are given, they refuse it in words or keep the promises of their fuzz targets."""

import json
from contextlib import suppress

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from emberlet.core.errors import EmberletError, UsageError
from emberlet.model.config import _BATCH_KEYS, _KEYS, _SAMPLE_KEYS, _TASK_KEYS
from emberlet_packager.image.reference import Reference
from fuzz import targets_packager as targets


def documents(*keys):
    leaves = st.sampled_from(["", "a", "../a", "/a", "a" * 300, "\0", True, 0, 1, -1, 0.5, float("nan"), 1 << 62])

    def tables(values):
        return st.dictionaries(st.sampled_from(keys), values, max_size=2)

    return tables(st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | tables(inner), max_leaves=4))


@given(documents(*_KEYS, *_BATCH_KEYS, *_SAMPLE_KEYS, *(key for keys in _TASK_KEYS.values() for key in keys)))
def test_any_config(document):
    with suppress(EmberletError):
        targets.config(tomlkit.dumps(document).encode())


@given(documents("files", "sha256", "origin", "repository", "revision", "formatVersion"))
def test_any_manifest(ours):
    with suppress(EmberletError):
        targets.manifest(json.dumps({"emberlet": {"formatVersion": 1, "files": {}} | ours}).encode())


@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
@given(data=st.data())
def test_any_edit_to_a_good_input(target, data):
    seed = data.draw(st.sampled_from(targets.SEEDS[target]))
    start, cut = data.draw(st.integers(0, len(seed))), data.draw(st.integers(0, 3))
    new = data.draw(st.binary(max_size=3) | st.text("/.:[]!\\\n\0-9", max_size=3).map(str.encode))
    with suppress(EmberletError):
        target(seed[:start] + new + seed[start + cut :])


@given(st.lists(st.sampled_from(["docker.io", "library", "localhost", "a", "a.b"]), min_size=1, max_size=4))
def test_an_images_short_name_means_the_same_image(parts):
    reference = Reference.parse("/".join(parts))
    assert Reference.parse(reference.short) == reference


@pytest.mark.parametrize("registry", ["[:::]", "localhost:99999", "127.0.0.999"])
def test_a_registry_that_cannot_exist_is_a_usage_error(registry):
    with pytest.raises(UsageError, match="HOST:PORT"):
        Reference.parse(f"{registry}/a")
