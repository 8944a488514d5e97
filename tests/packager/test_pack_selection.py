"""What goes into an archive, what is left out, and that a sample run changes neither it nor the source."""

import json
import zipfile

import pytest

from emberlet.cli import main
from support.models import DOUBLE

HANDLER = {"handler.py": "class Model:\n def predict(self, x): return x"}
NAMED = """
.env .env.local prod.env .aws/credentials secrets.yaml credentials.json service-account.json id_rsa deep/ID_ED25519
server.key key.pem store.p12 .pypirc .npmrc .pgpass .kaggle/kaggle.json .streamlit/secrets.toml .dvc/config.local
.huggingface/token .kube/config .config/gcloud/legacy.db terraform.tfstate.backup .bash_history secrets/db
prod.env.bak id_rsa~
""".split()  # noqa: SIM905

# Made up, and put together here so that no scanner takes this file for a leak.
AWS_KEY = "AKIA" + "Q7" * 8
PRIVATE_KEY = "-----BEGIN RSA PRIVATE " + "KEY-----\n" + "Ab3" * 20
CERTIFICATE = "-----BEGIN CERTIFICATE-----\n" + "Ab3" * 20
HEX, BASE64 = "9f8e7d6c5b4a3928" * 2, "q7Zr4TnV8b/p2XyK9mWd" * 2
BY_CONTENT = {
    "deploy": PRIVATE_KEY,
    "both.pem": CERTIFICATE + PRIVATE_KEY,
    "project-1234.json": json.dumps({"private_key": PRIVATE_KEY}),
    "notes.md": f"my key is {AWS_KEY}.",
    "windows.ps1": f"$key = '{AWS_KEY}'".encode("utf-16"),
    "upload.py": "login('hf_" + "aB" * 17 + "')",
    "train.ipynb": '{"source": ["ghp_' + "a1" * 18 + '"]}',
    "ci/config.json": '{"auths": {"registry.test": {"auth": "YTpi"}}}',
    "cluster.yaml": "    client-key-data: " + "Ab3" * 20,
    "state.json": '{"terraform_version": "1.9.0", "serial": 1, "lineage": "a"}',
    "database.ini": "url = postgres://app:" + "hunter2@db.test/app",
    "settings.yaml": "db:\r\n  password: hunter2\r\n",
}
BY_SETTING = {
    "train.py": f'os.environ["AWS_SECRET_ACCESS_KEY"] = "{BASE64}"',
    "train.ipynb": json.dumps({"source": [f'os.environ["AWS_SECRET_ACCESS_KEY"] = "{BASE64}"\n']}),
    "config.py": f'API_KEY: str = "{HEX}"',
    "default.py": f'key = os.getenv("SERVICE_TOKEN", "{HEX}")',
    "connect.py": 'connect(user="app", password="correcthorsebattery")',
    "header.py": f'headers = {{"Authorization": "Bearer {HEX}"}}',
    "local.py": f'URL = "postgres://app:{HEX}@localhost/app"',
    "env.production": "DB_PASSWORD=hunter2",
    "db.yaml.bak": "password: hunter2",
    "quoted.yaml": 'password: "!Xy(91hunter"',
    "token.yaml": f"token: {HEX}",
    "words.ini": f"token = {HEX}",
    "plain.yaml": "password: correcthorsebattery  # rotate".encode("utf-16"),
    "legacy.yaml": "# été\npassword: hunter2".encode("cp1252"),
    "list.yaml": "api_keys:\n  # ours\n  - first\n",
    "pod.yaml": "- name: DB_PASSWORD\n  value: hunter2",
    "settings.xml": "<server><password>hunter2</password></server>",
    "Dockerfile": "ENV DB_PASSWORD=hunter2",
    "prod.json": '{"password": "hunter2"}',
    "service.json": '{"url": "https://jo:' + 'hunter2@a.test"}',
    "app-config.json": '{"password": "correcthorsebattery"}',
    "NOTES.md": f"Run `export WANDB_API_KEY={HEX}` first",
    "master.key": HEX,
}
LOOK_ALIKES = {
    "rules.json": '{"reset password": "account_help", "top_secret": "LABEL_1", "password": "mot_de_passe"}',
    "fr.yaml": "password: mot_de_passe",
    "routes.yaml": "reset_password: account_help\ntop_secret: restricted",
    "app.yaml": "api_key: OPENAI_API_KEY\nsecret: prod/my-app/db\napi_keys: ['${KEY}']\npassword: <yours>",
    "labels.key": "cat\ndog\n",
    "urls.csv": f"http://paypal.com:login@evil.test/x,1\nhttp://admin:{HEX}@evil.test/?token={HEX},1",
    "urls.json": '["http://paypal.com:login@evil.test/x"]',
    "README.md": "Set DATABASE_URL=postgresql://user:mypassword@db.test/app and API_KEY=your-key-1",
    "db.py": '"""As in postgresql://scott:tiger@localhost/test"""\nURL = "postgresql://postgres:postgres@db/app"',
    "fields.py": f'PASSWORD = "new_password"\nconnect(password=chosen1)\ncache_key = "{HEX}"',
    "secrets/__init__.py": "",
    "ca.pem": CERTIFICATE,
    "tokens.txt": "password\nsecret\n",
    "vocab.json": '{"password": 1234567, "secret": 7654321}',
    "de.json": '{"password": "Passwort"}',
    "config.yaml": "api_key: ${API_KEY}\npassword: null\nurl: https://user:password@db.test\neos_token: end_1_of_text",
    "credentials.py": "import os\napi_key = os.environ['API_KEY']",
    "peptides.txt": "AKIA" + "LV" * 8,
    ".envelope.json": "{}",
    ".model_cache/k": "5",
    "lib/client/urls.py": "'https://jo:" + "hunter2@a.test'",
    "lib/client-1.0.dist-info/RECORD": "client/urls.py,,",
}


@pytest.fixture
def pack(tmp_path, monkeypatch, capfd):
    """Gives the archive's files and what was said."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def pack(model, flag="--no-verify", output="out.mar", status=0):
        found, said = main(["pack", str(model), "-o", output, flag]), capfd.readouterr().err
        assert found == status, said
        return (None if status else files_in(output)), said

    return pack


def files_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.startswith("MAR-INF/")}


def test_a_model_with_no_code_gets_what_it_uses(pack, folder):
    used = {
        "model.onnx": DOUBLE,
        "emberlet.toml": '[[samples]]\ninput = "samples/a.csv"\nexpect = "samples/a.out.csv"',
        "requirements.txt": "-r more/base.txt",
        **dict.fromkeys(("samples/a.csv", "samples/a.out.csv", "more/base.txt", "LICENSE", "README.md"), ""),
    }
    unused = ["train.py", "config.json", "samples/b.csv", "id_rsa", *(f"data/{n}/customers.csv" for n in range(50))]
    files, said = pack(folder(used | dict.fromkeys(unused, "")))
    assert files.keys() == used.keys()
    assert "the model does not use: 'config.json', 'data/', 'samples/b.csv', 'train.py'\n" in said
    assert "Leaving out credentials: 'id_rsa'\n" in said


def test_a_model_with_no_code_keeps_its_licences(pack, folder):
    kept = ["LICENSE.apache", "COPYING.LESSER", "THIRD_PARTY_NOTICES.md", "ThirdPartyNotices.txt"]
    kept += ["LICENSES/Apache-2.0", "LICENSES/MIT.txt", "LICENSES/bert/LICENSE"]
    data = ["license.csv", "LICENSES/holders.csv", "LICENSES/scans/1.jpg"]
    files, _ = pack(folder({"model.onnx": DOUBLE} | dict.fromkeys(kept + data, "")))
    assert files.keys() == {"model.onnx", *kept}


def test_a_pickle_keeps_the_code_beside_it(pack, folder):
    kept = {"model.joblib": "", "steps/__init__.py": "", "steps/words.txt": ""}
    assert pack(folder(kept | {"id_rsa": ""}))[0].keys() == kept.keys()
    assert pack(folder({"model.joblib": "", "words.txt": ""}, "alone"))[0].keys() == {"model.joblib"}


@pytest.mark.parametrize("pickled", [b"\x80\x04\x8c\x0bsteps.clean\x94\x8c\x01f\x94\x93.", b"csteps.clean\nf\n."])
def test_a_bare_pickle_takes_only_the_modules_that_it_imports(pack, folder, pickled):
    kept = {"model.joblib": pickled, "steps/__init__.py": "", "steps/clean.py": "import words", "words.py": ""}
    assert pack(folder(kept | {"train.py": "", "data/a.csv": ""}) / "model.joblib")[0].keys() == kept.keys()


@pytest.mark.parametrize(
    "secrets", [dict.fromkeys(NAMED, "x"), BY_CONTENT, BY_SETTING], ids=["name", "content", "setting"]
)
def test_credentials_are_left_out_and_named(pack, folder, secrets):
    files, said = pack(folder(HANDLER | LOOK_ALIKES | secrets))
    assert files.keys() == {*HANDLER, *LOOK_ALIKES}
    [line] = [line for line in said.splitlines() if line.startswith("Leaving out credentials")]
    assert [path for path in secrets if f"'{path.partition('/')[0]}" not in line] == []


def test_a_link_does_not_disguise_a_credential(pack, folder):
    (folder(HANDLER) / "data.txt").symlink_to(folder({".kube/config": "x"}, "home") / ".kube/config")
    assert pack("m")[0].keys() == HANDLER.keys()


@pytest.mark.parametrize("model", [HANDLER, {"model.onnx": DOUBLE}], ids=["code", "graph"])
def test_a_name_brings_a_file_back_for_good(pack, folder, model):
    back = {".kube/config": "x", "a.pem": "x", "notes.md": AWS_KEY, ".git/HEAD": "x", "conf/a.json": "{}"}
    still_out = dict.fromkeys((".kube/other", ".git/config", "conf/id_rsa", "credentials.json"), "x")
    ignore = "!.kube/config\n!*.pem\n!notes.md\n!.git/HEAD\n!conf/\n!*.json\n"
    files, _ = pack(folder(model | back | still_out | {".emberletignore": ignore}))
    assert files.keys() == {*model, *back}
    assert pack("out.mar", output="again.mar")[0] == files


def test_a_credential_in_a_file_that_the_model_needs_stops_the_pack(pack, folder):
    model = folder({"handler.py": f"KEY = '{AWS_KEY}'\n{HANDLER['handler.py']}", "model.onnx": DOUBLE})
    said = pack(model, status=1)[1]
    assert "handler.py holds a password, key or token on line 1" in said
    assert AWS_KEY not in said
    (model / ".emberletignore").write_text("!handler.py")
    assert "handler.py" in pack(model)[0]


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("conf/prod.yaml", "open('conf/prod.yaml')"),
        ("conf/prod.yaml", "Path('conf')"),
        ("prod.yaml", "Path().glob('pro*.yaml')"),
        ("prod.yaml", "open(f'{stage}.yaml')"),
        ("prod.yaml", "open(stage + '.yaml')"),
        ("prod.yaml", "os.listdir(folder)"),
        ("prod.yaml", "from steps import load"),
        ("prod.yaml", "open('index.toml')"),
        ("tokenizer_config.json", "import transformers"),
        ("prod.py", "import prod"),
        ("pkg/prod.py", "from pkg import prod"),
        ("pkg/prod.py", "import_module('pkg.prod')"),
    ],
)
def test_a_file_that_the_code_may_use_is_never_dropped_for_its_content(pack, folder, path, code):
    others = {
        "steps/__init__.py": "from . import a",
        "steps/a.py": "open('prod.yaml')",
        "index.toml": "a = 'prod.yaml'",
    }
    model = folder(others | {"handler.py": f"{HANDLER['handler.py']}\ndef f(): {code}", path: f"\ntoken = '{HEX}'"})
    said = pack(model, status=1)[1]
    assert f"{path} holds a password, key or token on line 2" in said
    assert f"!{path}" in said
    assert HEX not in said
    (model / "handler.py").write_text(f"{HANDLER['handler.py']}\ndef f(context): return context.prod")
    assert path not in pack(model)[0]


def test_a_module_that_a_pickle_imports_is_never_dropped(pack, folder):
    model = folder({"model.joblib": b"csteps\nf\n.", "steps.py": f"API_KEY = '{HEX}'", "other.py": ""})
    assert "steps.py holds a password, key or token on line 1, and model.joblib may use" in pack(model, status=1)[1]


def test_examples_in_a_handler_or_a_sample_do_not_stop_the_pack(pack, folder):
    files = {
        "handler.py": f"URL = 'postgresql://postgres:postgres@localhost/db'\n{HANDLER['handler.py']}",
        "emberlet.toml": '[[samples]]\ninput = "in.json"',
        "in.json": '{"text": "verify at http://jo:login@evil.test/x", "password": "hunter2"}',
    }
    assert pack(folder(files))[0].keys() == files.keys()


@pytest.mark.parametrize("keys", ["[open-sesame]", "k", "\n- 'my-secret-key'"])
def test_literal_api_keys_in_a_projects_settings_stop_the_pack(pack, folder, keys):
    model = folder({"mlconfig.yaml": f"entry_file: server.py\napi_keys: {keys}", "server.py": ""})
    said = pack(model, status=1)[1]
    assert "mlconfig.yaml holds a password, key or token on line" in said
    assert "environment variable" in said
    assert "!mlconfig.yaml" in said


def test_a_password_in_a_requirement_is_not_packed(pack, folder):
    files = {"requirements.txt": "a @ https://jo:" + "hunter2@a.test/a.whl", ".emberletignore": "!requirements.txt"}
    assert "holds a password, which would be stored" in pack(folder(HANDLER | files), status=1)[1]


def test_all_that_is_left_out_is_named(pack, folder):
    left_out = dict.fromkeys((".git/a/b", "env/pyvenv.cfg", "old.mar", "a.log"), "")
    said = pack(folder(HANDLER | left_out | {".emberletignore": "*.log"}))[1]
    assert "earlier output: '.git/', 'env/', 'old.mar'\n" in said
    assert ".emberletignore lists: 'a.log'\n" in said


def test_the_archiver_leaves_credentials_out_too(pack, folder, capfd):
    model = folder({"service.py": "", ".env": "", "key.pem": "", ".git/HEAD": "", ".emberletignore": "!key.pem"})
    assert main(["model-archiver", "--model-name", "x", "--model-path", str(model), "--handler", "service"]) == 0
    assert files_in("x.mar").keys() == {"service.py", "key.pem", ".emberletignore"}
    said = capfd.readouterr().err
    assert "credentials: '.env'" in said
    assert "'.git/'" in said


WRITER = """
class Model:
    def load(self, context):
        self.folder = context.model_dir

    def predict(self, x):
        found = [(self.folder / name).read_bytes()[:3].decode() for name in ("large.bin", "small.bin")]
        for name in ("large.bin", "small.bin"):
            with open(self.folder / name, "r+b") as file:
                file.write(b"new")
        (self.folder / "made.txt").touch()
        return found
"""


def test_what_a_sample_run_writes_reaches_nothing(pack, folder):
    weights = {"large.bin": b"old" * (1 << 20), "small.bin": b"old"}
    model = folder(weights | {"handler.py": WRITER, "in.json": "1", "emberlet.toml": '[[samples]]\ninput = "in.json"'})
    files, said = pack(model, "--record")  # which runs the sample twice
    assert {name: files[name] for name in weights} == {name: (model / name).read_bytes() for name in weights} == weights
    assert (json.loads(files["in.out.json"]), "made.txt" in files) == (["old", "old"], False)
    assert [name for name in (*weights, "made.txt") if f"m wrote {name} in its own folder" not in said] == []


def test_large_weights_are_copied_for_the_samples_only_once(pack, folder, tmp_path):
    source = """
class Model:
    def load(self, context):
        self.inode = (context.model_dir / "large.bin").stat().st_ino

    def predict(self, x):
        return self.inode
"""
    config = '[[samples]]\ninput = "in.json"'
    model = folder({"large.bin": b"1" * (1 << 20), "handler.py": source, "in.json": "1", "emberlet.toml": config})
    inode = int(pack(model, "--record")[0]["in.out.json"])
    assert [file.stat().st_ino for file in tmp_path.glob("cache/emberlet/copies/*")] == [inode]
    assert inode != (model / "large.bin").stat().st_ino


@pytest.mark.parametrize(
    "line",
    ["./data/", "data\\", ".\\data\\train.csv", "data\\*.csv", "  data/", "data/  # private", "data/\t# private"],
)
def test_a_path_is_left_out_however_it_is_typed(line, pack, folder):
    kept = {"track #1.txt": "", "a b.txt": ""}
    ignore = {".emberletignore": f"{line}\ntrack #2.txt\na\\ c.txt\n"}
    files, _ = pack(folder(HANDLER | kept | ignore | dict.fromkeys(["data/train.csv", "track #2.txt", "a c.txt"], "")))
    assert {name for name in files if name.endswith((".csv", ".txt"))} == set(kept)
