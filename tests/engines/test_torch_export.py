""".pt2 files on torch, and as the graphs that packing makes of them, against what the eager modules answer."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from support.elsewhere import ask
from support.tools import ROOT, emberlet, environment

pytestmark = pytest.mark.slow

GOOD = {"ids": [[0, 9, 2], [1, 4, 4]], "mask": [[1, 1, 1], [1, 1, 0]]}
BAD = [
    (GOOD | {"ids": [[0, 10, 2]] * 2}, "an index is out of range"),
    (GOOD | {"ids": [[0, -1, 2]] * 2}, "an index is out of range"),
    (GOOD | {"mask": [[1], [1]]}, "has d1 = 1, but 'ids' has 3"),
    ({"ids": [[1] * 9], "mask": [[1] * 9]}, "axis 1 of 'ids' to be at least 1 and at most 8"),
    (GOOD | {"ids": [[0, 1.5, 2]] * 2}, "1.5 is not a whole number"),
    ({"ids": [[1]]}, "missing input 'mask'"),
]
REQUESTS = [GOOD, {"ids": [[7]], "mask": [[1]]}, *(body for body, _ in BAD)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    command = [environment("torch") / "python", "-P", "-Wignore", ROOT / "tests/support/torch_programs.py", folder]
    subprocess.run(command, env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}, check=True)
    return folder


@pytest.fixture(scope="module")
def results(models):
    return json.loads((models / "results.json").read_text())


@pytest.fixture(scope="module")
def on_torch(models):
    cases = {name: (models / f"{name}.pt2", []) for name in ("training", "counts")}
    cases["words"] = models / "words.pt2", REQUESTS
    cases["model"] = models / "model.pt2", [np.arange(27).reshape(3, 9).tolist()]
    cases["picks"] = models / "picks.mar", [{"x": [list(range(9))], "places": [[8, 0, 0]]}]
    return ask(environment("torch") / "python", cases)


@pytest.fixture(scope="module")
def compiled(models, results):
    assert results["words"]["status"] == 0, results["words"]["said"]
    return ask(sys.executable, {"words": (models / "words.mar", REQUESTS)})["words"]  # it has no torch


def test_both_forms_answer_as_the_module_does(results, on_torch, compiled):
    for rows, one_token, *_ in (on_torch["words"], compiled):
        assert list(rows.body) == ["logits", "best"]
        assert rows.body["best"] == results["best"]
        np.testing.assert_allclose(rows.body["logits"], results["logits"], atol=1e-5)
        assert np.shape(one_token.body["logits"]) == (1, 3)


def test_both_forms_refuse_in_the_same_words(on_torch, compiled):
    assert compiled[2:] == on_torch["words"][2:]
    for reply, (_, cause) in zip(compiled[2:], BAD, strict=True):
        assert (reply.status, cause in reply.body["message"]) == (400, True), reply


def test_the_compiled_archive_needs_no_torch(models, compiled):
    report = json.loads(emberlet("inspect", models / "words.mar", "--json").stdout)
    assert report["requirements"] == []
    assert [port["shape"] for port in report["signature"]["inputs"]] == [["d0", "d1"]] * 2
    assert not [file for file in report["files"] if file["path"].endswith(".pt2")]
    assert b"site-packages" not in zipfile.ZipFile(models / "words.mar").read("words.onnx")


@pytest.mark.parametrize(("name", "cause"), [("picks", "a negative number in 'places'"), ("chaotic", "is off by")])
def test_a_graph_that_differs_is_not_packed(models, results, name, cause):
    assert results[name]["status"] == 0
    assert f"Keeping the library for {name}" in results[name]["said"]
    assert cause in results[name]["said"]
    assert f"{name}.pt2" in zipfile.ZipFile(models / f"{name}.mar").namelist()


def test_an_archive_that_kept_torch_is_served(on_torch):
    assert on_torch["picks"][0].body == {"output_0": [[8, 0, 0]], "output_1": [36]}


def test_the_two_lines_in_the_message_about_a_state_dict_make_a_model(results, on_torch):
    np.testing.assert_allclose(on_torch["model"][0].body, results["linear"], atol=1e-5)


def test_a_program_whose_answers_would_vary_is_refused(on_torch):
    assert "exported in training mode: call model.eval()" in on_torch["training"]
    assert "changes its own buffers" in on_torch["counts"]


@pytest.mark.parametrize(
    ("file", "named", "cause"),
    [
        ("words.pt2", "words.pt", "so name it words.pt2"),
        ("weights.pth", "weights.pt2", "is not from torch.export.save"),
    ],
)
def test_a_file_with_the_wrong_suffix_is_told_apart_without_torch(models, tmp_path, file, named, cause):
    (tmp_path / named).write_bytes((models / file).read_bytes())
    assert cause in emberlet("predict", tmp_path / named, "-", input="[]", status=1).stderr
