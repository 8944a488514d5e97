"""The model config file of Angel Serving and TensorFlow Serving."""

import pytest
from fastapi.testclient import TestClient

import emberlet
from emberlet.core.errors import EmberletError, UsageError
from support.angel_serving import config_text
from support.models import scaled, write_folder, write_graph
from support.servers import wait_for


@pytest.fixture
def versions(tmp_path):
    """Version N multiplies by N."""
    return write_folder(tmp_path / "f:" / "scale", {f"{number}/model.onnx": scaled(number) for number in (1, 2, 3)})


@pytest.fixture
def configured(tmp_path):
    def connect(text, encoding="utf-8", **settings):
        (file := tmp_path / "models.config").write_bytes(text.encode(encoding))
        settings = {"metrics_write_to": "none", "poll_seconds": 0} | settings
        return TestClient(emberlet.create_app(model_config_file=file.as_uri(), **settings))

    return connect


def factors(http, model, *versions):
    replies = (http.post(f"/predictions/{model}/{version}", json=[1, 1, 1]) for version in versions)
    return [reply.json()[0] if reply.is_success else reply.status_code for reply in replies]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_file_written_as_angels_manual_prints_them(configured, versions, encoding, newline):
    text = f"""
    model_config_list: {{  # a comment, with a ' in it
    config: {{
      name: "two",
      base_path: " file://{versions}",
      model_platform: "ONNX",
      model_version_policy: {{ Latest\uff1a{{ num_versions: 2  //\u7248\u672c
      }} }}
     }}\uff0c
    config: {{ name: "All", base_path: "file:{versions}/", model_platform: "Onnx",
      model_version_policy: {{ all: {{}} }} }},
    config {{ name: 'some'; base_path: "{versions}" model_platform: "onnx"
      model_version_policy {{ specific {{ versions: 3 versions: 1 versions: 9 }} }} }}
    }}"""
    http = configured(text.replace("\n", newline), encoding)
    assert factors(http, "two", "", 1, 2, 3) == [3, 404, 2, 3]
    assert factors(http, "All", "", 1, 2, 3) == [3, 1, 2, 3]
    assert factors(http, "some", "", 1, 2, 3) == [3, 1, 404, 3]


def test_labels_load_their_versions_and_settings_win(configured, versions):
    more = 'version_labels { key: "stable" value: 1 } model_version_policy { latest { num_versions: 0 } }'
    text = config_text(a=(versions, "onnx", more), b=(versions, "onnx", more), bare=(versions / "2", "onnx"))
    http = configured(text, version_policy="b=specific:2", version_labels="b:stable=3")
    assert factors(http, "a", "", "stable", 2) == [3, 1, 404]
    assert factors(http, "b", "", "stable", 1) == [2, 3, 404]
    assert factors(http, "bare", "", 1) == [2, 2]


def test_a_specific_version_may_come_later(configured, versions, caplog):
    text = config_text(m=(versions, "onnx", "model_version_policy { specific { versions: 7 } }"))
    http = configured(text, poll_seconds=0.02)
    assert "m has no version 7 yet" in caplog.text
    assert http.post("/predictions/m", json=[1, 1, 1]).json()["message"] == "m has no version 7 yet"
    write_graph(versions / "7" / "model.onnx", scaled(7))
    wait_for(lambda: factors(http, "m", "") == [7])


def test_what_has_no_effect_is_warned_of(configured, versions, caplog):
    more = 'model_type: OTHER logging_config { sampling_config { sampling_rate: 1 } } version_labels { key: "a" }'
    configured(config_text(m=(versions / "1", "onnx", more)))
    for words in ("logging_config of m has no effect", "model_type of m has no effect", "labels have no effect"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "expected model_config_list"),
        ("custom_model_config {}", "expected model_config_list"),
        ("model_config_list {}", "lists no model"),
        ("model_config_list {\n config { base_pth: '/a' } }", "line 2: unknown field 'base_pth'; did you mean 'base_p"),
        ("model_config_list {\n\n config { name: lr } }", "line 3: .*Expected string"),
        ("model_config_list { config { name: 'a'", 'Expected "}"'),
        (config_text(a=("/a", "")), "in the config 'a': model_platform is required"),
        (config_text(**{"": ("/a", "angel")}), "in the config 1: name is required"),
        (config_text(**{"a/b": ("/a", "angel")}), "cannot name a model"),
        (config_text(a=("models/a", "angel")), "base_path must be an absolute path or a URL"),
        (config_text(a=("file://host/a", "angel")), "must name a path on this machine"),
        (config_text(a=("file:///a#sha256=0", "angel")), "takes no checksum or query"),
        (config_text(a=("/a\\0", "angel")), "is not a path"),
        (config_text(a=("/a", "angle")), "did you mean 'angel'"),
        (config_text(a=("/a", "tensorflow")), "convert this one to ONNX"),
        (config_text(a=("/a", "angel"), b=("/b", "angel")).replace('"b"', '"a"'), "two models are called 'a'"),
        (config_text(a=("/a", "angel", "model_version_policy { specific {} }")), "specific needs one"),
        (config_text(a=("/a", "angel", "model_version_policy { all {} latest {} }")), "another member of oneof"),
        (config_text(a=("/a", "angel", "version_labels { key: '1' value: 2 }")), "a label begins with a letter"),
    ],
)
def test_a_fault_is_named(configured, text, words):
    with pytest.raises(UsageError, match=rf"models\.config.*{words}"):
        configured(text)


def test_the_platform_must_fit_the_files(configured, versions):
    with pytest.raises(EmberletError, match=r"no graph\.json file, which platform angel needs"):
        configured(config_text(m=(versions, "angel")))
