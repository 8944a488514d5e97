"""Properties of the parsers behind Multi Model Server's and ML-Chain's files and calls."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from emberlet.codecs.literal import parse_literal
from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.serializers import decode, encode
from emberlet.compat.mlchain.project import KEYS, read_project
from emberlet.compat.mlchain.wire import SERIALIZERS
from emberlet.compat.mms.keys import _WORKING
from emberlet.compat.mms.properties import format_properties, parse_properties
from emberlet.core.errors import EmberletError, ModelError
from fuzz import targets_mlchain, targets_mms
from fuzz.targets_mlchain import HINTS, LIMITS, convert

AWKWARD = st.text(st.sampled_from("ab =:#!\\\t\n\r\fu0é😀\ufeff"))
WHOLE = st.integers(-(2**63), 2**63 - 1)
SCALARS = st.none() | st.booleans() | WHOLE | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)


def nested(leaves, keys=st.text(max_size=4)):  # noqa: B008
    return st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6)


def works_or_explains(target, *arguments):
    with suppress(EmberletError):
        target(*arguments)


@given(st.dictionaries(AWKWARD, AWKWARD))
@example({"\ufeffa": ""})
def test_properties_are_read_as_they_were_written(properties):
    assert parse_properties(format_properties(properties)) == properties


@given(st.text("ab=: ", min_size=1), st.integers(0, 9))
def test_a_line_may_be_continued_anywhere(text, place):
    head, tail = "k" + text[:place], text[place:].lstrip()
    assert parse_properties(f"{head}\\\n \t{tail}".encode()) == parse_properties(f"{head}{tail}".encode())


@given(st.dictionaries(st.sampled_from(list(_WORKING)), st.text(max_size=8) | WHOLE.map(str), max_size=2))
@example({"blacklist_env_vars": "a{99999999999999999999}"})
@example({"model_store": ".", "load_models": "a\0b"})
@example({"model_store": ".", "load_models": "a" * 300})
def test_any_config_is_taken_or_explained(properties):
    works_or_explains(targets_mms.config, format_properties(properties))


@given(st.dictionaries(st.sampled_from(["modelName", "handler", "Model-Name", "Service"]), nested(SCALARS)), SCALARS)
@example({"handler": "a\0b", "Service": "a" * 300}, "python")
def test_any_manifest_is_taken_or_explained(model, runtime):
    works_or_explains(targets_mms.manifest, json.dumps({"model": model, "runtime": runtime}).encode())
    works_or_explains(targets_mms.old_manifest, json.dumps({"Model": model, "Engine": runtime}).encode())


@given(st.dictionaries(st.sampled_from(list(KEYS)), nested(SCALARS, st.sampled_from(["env", "default", "umask", "a"]))))
@example({"entry_file": "a" * 300 + ".py"})
def test_any_mlconfig_is_taken_or_explained(project):
    works_or_explains(targets_mlchain.mlconfig, json.dumps(project).encode())


BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)) + "version: *a12"


@pytest.mark.parametrize(("text", "words"), [(BOMB, "aliases"), ("a: &a [*a]", "aliases"), ("a: !!bool x", "tag")])
def test_hostile_yaml_is_refused(tmp_path, text, words):
    (file := tmp_path / "mlconfig.yaml").write_text(text)
    with pytest.raises(ModelError, match=words):
        read_project(file)


@pytest.mark.parametrize("serializer", SERIALIZERS)
@given(nested(SCALARS | st.binary(max_size=4) | st.sets(WHOLE, max_size=3) | st.complex_numbers(allow_nan=False)))
def test_a_value_survives_a_serializer(serializer, value):
    assert decode(serializer, encode(serializer, value), Images(LIMITS)) == value


@given(st.sampled_from(SERIALIZERS), arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_an_array_survives_a_serializer(serializer, array):
    back = decode(serializer, encode(serializer, array), Images(LIMITS))
    assert (back.dtype, back.shape, back.tobytes()) == (array.dtype, array.shape, array.tobytes())


@given(st.sampled_from(SERIALIZERS), st.integers(0, 19), nested(SCALARS | st.binary(max_size=4)))
def test_any_wrapper_is_read_or_explained(serializer, number, payload):
    works_or_explains(getattr(targets_mlchain, serializer), encode(serializer, {"__type__": [number, payload]}))


@given(nested(SCALARS | st.tuples(SCALARS)))
def test_a_literal_is_read_as_python_wrote_it(value):
    assert parse_literal(repr(value), LIMITS) == value


@given(st.lists(WHOLE), st.sampled_from([repr, json.dumps, lambda value: repr(tuple(value))]))
def test_text_becomes_the_list_or_the_array_that_it_spells(numbers, spell):
    assert convert(spell(numbers), list[int]) == convert(spell(numbers), np.ndarray).tolist() == numbers


@given(nested(SCALARS), st.booleans(), st.sampled_from(HINTS))
def test_a_conversion_gives_the_hinted_type_or_explains(value, as_text, hint):
    with suppress(EmberletError):
        result = convert(repr(value) if as_text else value, hint)
        kind = int | list | None if hint == int | list[str] | None else getattr(hint, "__origin__", hint)
        assert isinstance(result, kind) or result is None
