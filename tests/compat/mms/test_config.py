"""config.properties: Java's syntax, and the settings that each key becomes."""

import os

import pytest

from emberlet.compat.mms.arguments import parse_arguments
from emberlet.compat.mms.choices import choose
from emberlet.compat.mms.properties import format_properties, parse_properties
from emberlet.core.errors import EmberletError
from emberlet.core.logs import log
from emberlet.settings import MEBIBYTE, read_settings

SYNTAX = [
    ("a=1\r\n b : 2\rc 3\nd\ne=\n", {"a": "1", "b": "2", "c": "3", "d": "", "e": ""}),
    ("# x=1 \\\na=1 # kept \n  ! y=2", {"a": "1 # kept "}),
    ("a=1,\\\n   2,\\\n#3\nb=\\\\\nc=4\\", {"a": "1,2,#3", "b": "\\", "c": "4"}),
    ("a\\ b\\=c==\\u00e9\\t\\q\\ud83d\\ude00", {"a b=c": "=é\tq😀"}),
    ("a=1\na=\\ 2", {"a": " 2"}),
]


@pytest.mark.parametrize(("text", "expected"), SYNTAX)
def test_the_syntax(text, expected):
    assert parse_properties(text.encode()) == expected
    assert parse_properties(format_properties(expected)) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(encoding):
    assert parse_properties("model_store=modèles".encode(encoding)) == {"model_store": "modèles"}


@pytest.mark.parametrize(
    ("last", "cause"), [(b"\xe8", "is not valid UTF-8"), (rb"\u12", "has a"), (rb"\ud83d", "has a")]
)
def test_a_fault_names_its_line(last, cause):
    with pytest.raises(ValueError, match=f"line 4 {cause}"):
        parse_properties(b"# note\r\na=1,\\\n  2\nb=" + last)


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    """The settings that the command would serve with. Nothing listens."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run(lines, *words, command="multi-model-server", **env):
        os.environ.update(env)
        (tmp_path / "config.properties").write_text(lines)
        run.models, flags = choose(parse_arguments(command, words))
        return read_settings(flags)

    run.warnings = []
    monkeypatch.setattr(log, "warning", lambda message, *values: run.warnings.append(message % values))
    return run


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", {"port": 8080, "timeout_seconds": 7200, "max_request_mb": 6553500 / MEBIBYTE, "dialect": "mms"}),
        ("default_workers_per_model=3\njob_queue_size=10", {"workers": 3, "max_queue_requests": 13}),
        ("default_response_timeout=2", {"timeout_seconds": 120}),
        ("default_response_timeout=2\ndefault_response_timeout_seconds=5", {"timeout_seconds": 5}),
        ("inference_address=http://127.0.0.1", {"port": 80}),
        ("inference_address=http://0.0.0.0:9000", {"host": "127.0.0.1", "port": 9000}),  # EMBERLET_HOST narrows it
        ("debug=TRUE", {"log_level": "debug", "workers": 1}),
        (
            "number_of_gpu=0\nmetric_time_interval=7 \nasync_logging=true",
            {"device": "cpu", "metrics_interval_seconds": 7},
        ),
    ],
)
def test_keys_become_settings(chosen, lines, expected):
    settings = chosen(lines)
    assert {name: getattr(settings, name) for name in expected} == expected
    assert chosen.warnings == []


def test_number_of_gpu_takes_the_first_of_those_that_are_visible(chosen):
    chosen("number_of_gpu=2\ndefault_workers_per_model=1", CUDA_VISIBLE_DEVICES="5,3,1")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "5,3"


@pytest.mark.parametrize(
    "line",
    [
        *("number_of_netty_threads=1", "netty_client_threads=1", "prefer_direct_buffer=true", "use_native_io=false"),
        *("io_ratio=1", "vmargs=-Xmx1g", "model_server_home=/x", "unregister_model_timeout=1", "preload_model=true"),
        *("async_logging=false", "keystore=a", "keystore_type=JKS", "certificate_file=a", "invented=1"),
    ],
)
def test_a_key_with_no_effect_warns_once(chosen, line):
    chosen(line)
    [warning] = chosen.warnings
    assert line.partition("=")[0] in warning


def test_variables_beat_flags_which_beat_the_file(chosen, tmp_path):
    for name in ("file", "flag", "variable"):
        (tmp_path / name).mkdir()
    assert chosen("model_store=$$A$$le", A="fi").model_store == "file"
    assert chosen("model_store=file", "--model-store", "flag", MMS_MODEL_STORE="variable").model_store == "flag"
    assert chosen.warnings == ["MMS_MODEL_STORE has no effect without enable_envvars_config=true"]
    settings = chosen("enable_envvars_config=true", "--model-store", "flag", MMS_METRIC_TIME_INTERVAL="1")
    assert (settings.model_store, settings.metrics_interval_seconds) == ("variable", 60)


def test_which_file_is_read(chosen, tmp_path):
    for number in (2, 3):
        (tmp_path / str(number)).write_text(f"default_workers_per_model={number}")
    assert chosen("default_workers_per_model=1", "--mms-config", "2").workers == 2
    assert chosen("default_workers_per_model=1", "--mms-config", "2", MMS_CONFIG_FILE="3").workers == 3


def test_the_bundled_sagemaker_file(chosen):
    values = {"BIND_TO_PORT": 9000, "MODEL_STORE": ".", "HANDLER": "svc:run", "NUM_MODEL_WORKERS": 3}
    values |= {"RESPONSE_TIMEOUT": 1, "MAX_REQUEST_SIZE": MEBIBYTE, "MAX_RESPONSE_SIZE": MEBIBYTE}
    settings = chosen("", "--mms-config", "sagemaker", **{f"SAGEMAKER_{key}": str(v) for key, v in values.items()})
    assert (settings.port, settings.workers, settings.timeout_seconds, settings.max_request_mb) == (9000, 3, 60, 1)
    assert (settings.compat["mms_default_handler"], settings.compat["mms_decode_input"]) == ("svc:run", False)


def test_the_models(chosen, folder):
    folder({"a b/x.py": "", ".hidden/x.py": "", "notes.txt": "", "b.model": ""}, "store")
    chosen("model_store=store\nload_models=ALL, named=b.model, https://models.test/a.mar?v=1")
    assert [(spec.name, spec.location) for spec in chosen.models] == [
        *(("a_b", "store/a b"), (None, "store/b.model"), ("named", "store/b.model")),
        (None, "https://models.test/a.mar?v=1"),
    ]


@pytest.mark.parametrize(
    ("lines", "words", "message"),
    [
        ("model_store=C:\\users", [], r"line 1 has a malformed \\uXXXX escape"),
        ("debug=yes", [], "debug must be"),
        ("max_request_size=6MB", [], "max_request_size must be"),
        ("inference_address=127.0.0.1:8080", [], "inference_address must be http://HOST"),
        ("blacklist_env_vars=(", [], "must be a regular expression"),
        ("inference_address=https://127.0.0.1\ncertificate_file=a", [], "go together"),
        ("", ["--mms-config", "gone"], "--mms-config file not found: gone"),
        ("", ["--log-config", "gone"], "--log-config file not found: gone"),
        ("", ["--log-rotation-time", "1 X"], "--log-rotation-time must be"),
        ("", ["--gpu", "all"], "--gpu must be a GPU's number"),
        ("", ["--service", "gone.py"], "--service file not found"),
        ("", ["--metrics-write-to", "paper"], "--metrics-write-to"),
    ],
)
def test_a_wrong_setting_is_named(chosen, lines, words, message):
    with pytest.raises(EmberletError, match=message):
        chosen(lines, *words, command="mxnet-model-server")


@pytest.mark.parametrize(
    ("words", "dialect"),
    [(["--models", "a=b"], "mms-0.4"), (["--start", "--gpu", "0"], "mms-0.4"), (["--start"], "mms"), ([], "mms")],
)
def test_the_old_name_stands_for_both_versions(chosen, words, dialect):
    settings = chosen("", *words, command="mxnet-model-server")
    assert (settings.dialect, settings.metrics_namespace) == (dialect, "mxnet-model-server")
