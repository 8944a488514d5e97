"""The command line, as it is typed."""

import json

import pytest

from support.models import DOUBLE
from support.tools import SAMPLE_MODELS, emberlet


def test_init_writes_a_folder_that_packs_and_predicts(tmp_path):
    emberlet("init", "My model", cwd=tmp_path)
    assert "matching: 1" in emberlet("pack", "My model", cwd=tmp_path).stderr
    answer = emberlet("predict", "My-model.mar", "-", input='{"text": "awful"}', cwd=tmp_path).stdout
    assert json.loads(answer) == {"label": "negative", "score": -2}
    assert "already exists" in emberlet("init", cwd=tmp_path / "My model", status=1).stderr


def test_predict_keeps_stdout_for_the_result(folder):
    source = (
        "import os\nclass Model:\n def postprocess(self, rows):\n  print('noise'); os.write(1, b'more'); return rows"
    )
    model = folder({"model.onnx": DOUBLE, "handler.py": source, "rows.csv": "1,2,3\n4,5,6\n"})
    done = emberlet("predict", model, model / "rows.csv")
    assert (done.stdout, "noise" in done.stderr) == ("2.0,4.0,6.0\n8.0,10.0,12.0\n", True)
    flags = ["--content-type", "text/csv", "--accept", "application/json"]
    assert emberlet("predict", model, "-", *flags, input="1,2,3").stdout == "[[2.0,4.0,6.0]]\n"


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        ("serv", {}, 2, "did you mean 'serve'"),
        ("serve digits --timeout 5", {}, 2, "did you mean --timeout-seconds"),
        ("serve digits --port high", {}, 2, "--port must be a whole number from 0 to 65535"),
        ("serve digits", {"EMBERLET_WORKERS": "0"}, 2, "EMBERLET_WORKERS must be"),
        ("serve digits", {"EMBERLET_PROT": "1"}, 2, "did you mean EMBERLET_PORT"),
        ("serve digits", {"EMBERLET_TIMEOUT": "1"}, 2, "did you mean EMBERLET_TIMEOUT_SECONDS"),
        ("serve digits digits --port 0", {}, 2, "two models are called 'digits'"),
        ("serve", {"SAGEMAKER_BASE_DIR": "nowhere"}, 2, "no model to serve"),
        ("serve nowhere --port 0", {}, 1, "there is no model at nowhere"),
        ("predict digits nowhere.json", {}, 1, "cannot read nowhere.json"),
        ("predict digits digits/samples/seven.out.json", {}, 1, "missing input 'pixels'"),
        ("inspect digits/train.py", {}, 1, "is not a model file"),
    ],
)
def test_mistakes_get_one_clear_message(arguments, env, status, message):
    done = emberlet(*arguments.split(), env=env, status=status, cwd=SAMPLE_MODELS, timeout=60)
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_help_lists_the_packagers_commands_too():
    listed = {line.split()[0] for line in emberlet("--help").stdout.splitlines()[2:]}
    assert listed >= {"serve", "predict", "init", "pack", "inspect", "build"}
