"""TorchScript files with no code, against what the eager modules answer."""

import json
import os
import subprocess

import numpy as np
import pytest

from emberlet.model.config import Overrides
from emberlet_packager.stage import stage_model
from support.elsewhere import ask
from support.tools import ROOT, emberlet, environment

pytestmark = pytest.mark.slow

LARGE = 2**53 + 1  # no float holds it


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchscript")
    script = ROOT / "tests/support/torch_models.py"
    subprocess.run([environment("torch") / "python", "-P", "-Wignore", script, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def answers(models):
    return json.loads((models / "answers.json").read_text())


@pytest.fixture(scope="module")
def replies(models, answers):
    (rows, _), (words, _) = answers["linear"], answers["words"]
    requests = {
        "linear": [rows, rows[0], [[1, 2]]],
        "words": [words, words | {"ids": [[0, 1.5, 2]] * 2}, words | {"ids": [[0, 10, 2]] * 2}, {"ids": [[1]]}],
        "counts": [[{"weights": [0, 0.5], "counts": [LARGE, 4]}]],
        "top": [{"x": [[1, 3, 2]], "k": 2}],
        **{name: [] for name in ("takes_a_dict", "state_dict", "old_pickle")},
    }
    cases = {name: (models / f"{name}.pt", bodies) for name, bodies in requests.items()}
    cases["batched"] = models / "linear.pt", [rows], {"max_batch_size": 4}
    cases["gpu"] = models / "linear.pt", [], {"device": "cuda"}
    return ask(environment("torch") / "python", cases)


def test_a_trace_takes_any_number_of_rows(replies, answers):
    rows, one_row, _ = replies["linear"]
    expected = answers["linear"][1]
    np.testing.assert_allclose(rows.body, expected, atol=1e-6, strict=True)
    np.testing.assert_allclose(one_row.body, expected[0], atol=1e-6, strict=True)
    assert replies["batched"][0].body == rows.body


def test_a_script_has_the_names_of_its_forward_and_runs_without_dropout(replies, answers):
    reply, expected = replies["words"][0].body, answers["words"][1]
    assert list(reply) == ["logits", "best"]
    assert reply["best"] == expected["best"]
    np.testing.assert_allclose(reply["logits"], expected["logits"], atol=1e-5)


def test_a_trace_keeps_its_integers_exact(replies):
    assert replies["counts"][0].body == [{"output_0": [LARGE + 1, 5], "output_1": [0, 2]}]


def test_a_plain_argument_and_a_dict_of_outputs(replies):
    assert replies["top"][0].body == {"values": [[3, 2]], "places": [[1, 2]]}


@pytest.mark.parametrize(
    ("name", "number", "cause"),
    [
        ("linear", 2, "('input' [1, 2]): mat1 and mat2 shapes cannot be multiplied"),
        ("words", 1, "input 'ids' expects int64: 1.5 is not a whole number"),
        ("words", 2, "index out of range"),
        ("words", 3, "missing input 'mask'"),
    ],
)
def test_bad_input_is_a_400_that_names_the_cause(replies, name, number, cause):
    assert replies[name][number].status == 400
    assert cause in replies[name][number].body["message"]


def test_an_argument_that_no_request_can_fill_points_to_a_handler(replies):
    assert "`forward` takes 'parts' as Dict[str, Tensor], which needs a handler" in replies["takes_a_dict"]


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="there is a real GPU")
def test_a_required_gpu_is_never_swapped_for_the_cpu(replies):
    assert "linear.pt cannot run on cuda:0" in replies["gpu"]


@pytest.mark.parametrize("name", ["state_dict", "old_pickle"])
def test_a_pickle_is_refused_and_never_unpickled(replies, models, tmp_path, name):
    assert f"{name}.pt is not TorchScript" in replies[name]
    assert (
        "torch.export.save(program" in emberlet("pack", models / f"{name}.pt", "-o", tmp_path / "out", status=1).stderr
    )
    assert not (models / "unpickled").exists()


def test_torch_is_implied_unless_the_user_lists_it(models, tmp_path):
    def requirements(*listed):
        into = tmp_path / str(len(listed))
        return stage_model(str(models / "linear.pt"), into, Overrides(requirements=listed), verify=False).requirements

    assert requirements() == ("torch<2.17,>=2.6",)
    assert requirements("torch==2.13.0+cpu") == ("torch==2.13.0+cpu",)
