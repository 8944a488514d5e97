"""What int8 and reduced decoding are judged by."""

import json

import pytest

from emberlet_packager.samples.comparison import largest_difference
from emberlet_packager.samples.running import Answer


@pytest.mark.parametrize("keys", [["label"], ["index"], ["index", "text"]])
def test_near_ties_may_change_places(keys):
    def ranked(*pairs):
        rows = [dict.fromkeys(keys, name) | {"score": score} for name, score in pairs]
        return Answer(json.dumps({"outputs": rows}).encode(), "application/json")

    exact = ranked((4, 0.51), (2, 0.5))
    assert largest_difference(ranked((2, 0.52), (4, 0.5)), exact).size == pytest.approx(0.02)
    assert largest_difference(ranked((2, 0.51), (4, 0.1)), exact).size == pytest.approx(0.41)
