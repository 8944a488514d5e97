"""Tiny models get the answers that were recorded from transformers' own pipelines around the same arithmetic."""

import pytest

from support.publishers import TINY_CASES, worst_text_error
from support.tasks import tiny_model


@pytest.mark.parametrize("name", TINY_CASES)
def test_a_task_answers_as_the_pipeline_does(client, name):
    assert worst_text_error(client(tiny_model(TINY_CASES[name][0])), name) < 1e-5
