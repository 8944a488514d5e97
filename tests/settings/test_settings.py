"""Every setting's parser, on any text."""

import os
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from emberlet.core.errors import UsageError
from emberlet.settings import FLAGGED, flag_of, parsers, read_settings

NAMES = [setting.name for setting in FLAGGED]
PIECES = ["0", "1", "80", "65536", "-", ".", "e9", "inf", "nan", "٣", "²", ",", ";", ":", "=", " ", "\n", "[::1]", "a"]
PIECES += ["true", "all", "latest", "specific", "unix:", "http://", "s3://", "cuda", "emf", "H", "info", "\udc80"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join) | st.text(min_size=1)
numbers = st.integers(1, 10**6)
models = st.none() | st.from_regex(r"[a-z][a-z0-9_.-]{0,8}", fullmatch=True)


def outcome(name, flags):
    try:
        settings = read_settings(flags)
        return getattr(settings, name, settings.settings_files.get(name))
    except UsageError as error:
        return error


@settings(max_examples=25)
@given(text=texts.filter(lambda text: "\0" not in text))
@example(text="9" * 5000)
@example(text="9" * 400)
def test_a_flag_and_its_variable_agree_and_a_refusal_is_one_line_that_names_it(text):
    for name in NAMES:
        variable = f"EMBERLET_{name.upper()}"
        as_flag = outcome(name, {name: text})
        with mock.patch.dict(os.environ, {variable: text}):
            as_variable = outcome(name, {})
        if isinstance(as_flag, UsageError):
            assert str(as_flag).startswith(f"{flag_of(name)} must be ")
            assert str(as_variable) == str(as_flag).replace(flag_of(name), variable, 1)
            assert str(as_flag).isprintable()
            assert "set_int_max_str_digits" not in str(as_flag)
        else:
            assert as_flag == as_variable
            assert not isinstance(as_flag, int | float) or 0 <= as_flag < 2**63


@given(models, numbers, st.frozensets(numbers, min_size=1))
def test_version_policies_and_labels_mean_what_was_written(model, count, specific):
    prefix = f"{model}=" if model else ""
    text = f"{prefix}latest:{count}; {prefix}all;{prefix}specific:{', '.join(map(str, specific))}"
    assert read_settings({"version_policy": text}).version_policy == (
        (model, count, None),
        (model, None, None),
        (model, None, specific),
    )
    assert parsers.version_label(f"{prefix.replace('=', ':')}stable={count}") == (model, "stable", count)


@given(st.ip_addresses(), st.integers(0, 70_000), st.sampled_from([None, "http", "https"]))
def test_addresses_mean_what_was_written(host, port, scheme):
    text = f"{f'{scheme}://' if scheme else ''}{f'[{host}]' if host.version == 6 else host}:{port}"
    if port > 65535:
        with pytest.raises(ValueError, match="PORT"):
            parsers.address(text)
    else:
        assert parsers.address(text) == (str(host), port, scheme)


@given(st.floats())
def test_a_number_is_taken_exactly_or_refused(number):
    found = outcome("timeout_seconds", {"timeout_seconds": repr(number)})
    assert found == number if 0 < number < 1e9 else isinstance(found, UsageError)
