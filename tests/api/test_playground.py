"""The playground, in headless Chromium against real servers."""

import hashlib
import json
import os
import pty
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from emberlet_packager.image.layout import Python, runtime_files
from support.aws_lambda import GATEWAYS, body_of, http_event
from support.models import DOUBLE, identity, write_folder
from support.servers import Server
from support.tools import EMBERLET, SAMPLE_MODELS, free_port, require

pytestmark = pytest.mark.slow

DIGITS, SEVEN = SAMPLE_MODELS / "digits", SAMPLE_MODELS / "digit_images/samples/seven.png"
KEY = "correct-horse"
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

MIRROR = {
    "emberlet.toml": """
        [[samples]]
        input = "<i>it's.json"

        [[samples]]
        input = "seven.png"
    """,
    "<i>it's.json": '{"label":"first","score":1}',
    "seven.png": SEVEN.read_bytes(),
    "handler.py": """
        import hashlib, os, time
        import emberlet

        class Mirror:
            def predict(self, body: bytes, context, do: str = "", note: str = ""):
                sent_as = context.headers.get("content-type")
                if do == "refuse":
                    raise emberlet.InputError(body.decode())
                if do == "digest":
                    return {"sha256": hashlib.sha256(body).hexdigest(), "type": sent_as, "note": note}
                if do in ("stream", "break"):
                    return self.stream(do, gate=note)
                context.response.headers["content-type"] = note or sent_as
                return body

            def stream(self, do, gate):
                yield "first "
                while os.path.exists(gate):
                    time.sleep(0.005)
                if do == "break":
                    raise RuntimeError
                yield "second"
    """,
}
WIDE = """
g (float[n, 3, 8, 8] x, string[n] s) => (float[n, 3, 1, 1] y, string[n] t) {
    y = GlobalMaxPool(x)
    t = Identity(s)
}"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("playground")


@pytest.fixture(scope="module")
def server(home):
    files = {"mirror": MIRROR, "wide": {"m.onnx": WIDE}, "huge": {"m.onnx": identity("float[n, 9000, 9000]")}}
    server = Server([DIGITS, *(write_folder(home / name, files[name]) for name in files)], home / "open")
    yield server.wait_ready()
    server.kill()


@pytest.fixture(scope="module")
def locked(home):
    """Needs a key, and loads from a store on demand."""
    write_folder(home / "store", {"double.onnx": DOUBLE})
    server = Server([DIGITS, "--api-keys", KEY, "--lazy", "--model-store", home / "store"], home / "locked")
    yield server.wait_ready()
    server.kill()


@pytest.fixture(scope="module")
def stage(locked):
    """The URL of a gateway that, like a REST API, serves only below /prod and hides that from the server."""

    class Gateway(BaseHTTPRequestHandler):
        def forward(self):
            if not f"{self.path}/".startswith("/prod/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path = self.path.removeprefix("/prod") or "/"
            reply = locked.http.request(self.command, path, content=body, headers=self.headers.items())
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.content)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{gateway.server_port}/prod"
        gateway.shutdown()


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens the page. Afterwards, checks that it kept to its own server and its policy, and never showed the key."""
    page, opened, asked, faults = browser.new_page(), [], [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))

    def open_page(url, model=None):
        opened.append(url.rstrip("/"))
        page.goto(url)
        if model:
            page.get_by_label("Model").first.select_option(model)
            expect(page.locator("#curl")).not_to_contain_text("--data-raw ''")  # the sample has come
        return page

    yield open_page
    page.close()
    assert faults == []
    assert [url for url in asked if KEY in url or not url.startswith((*opened, "blob:", "data:"))] == []


def run(page, text=None, query=None):
    if text is not None:
        page.get_by_label("Request body").fill(text)
    if query is not None:
        page.get_by_label("Query").fill(query)
    page.locator("#run").press("Enter")
    return finished(page)


def finished(page):
    expect(page.get_by_role("status")).to_have_text(re.compile(r"^\d{3}|Failed"))
    return page.locator("#reply").text_content()


def bars(page):
    """Each chart's rows, as label, figure, and the percentage of its track that the bar covers."""
    return page.evaluate("""() => [...document.querySelectorAll("#bars ol")].map(list => [...list.children].map(
        ({children: [label, figure, track]}) => [label.textContent, figure.textContent,
            Math.round(100 * track.firstChild.offsetWidth / track.offsetWidth)].join(" ")))""")


def run_curl(page, folder):
    require("curl")
    if (link := page.locator("#save-request")).is_visible():
        with page.expect_download() as download:
            link.click()
        download.value.save_as(folder / link.get_attribute("download"))
    command = page.locator("#curl").text_content() + " --silent --fail-with-body --noproxy '*'"
    return json.loads(subprocess.check_output(command, shell=True, cwd=folder, env=os.environ | {"API_KEY": KEY}))


def test_a_sample_runs_from_the_keyboard_and_gives_bars_timings_and_curl(visit, server, tmp_path):
    page = visit(server.logs()[1]["playground"])
    expect(page.get_by_label("Request body")).to_have_value(re.compile("0, 0, 2, 13"))
    for _ in range(7):  # the model, the sample, the file, the body, its type, the query, Run
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    reply = json.loads(finished(page))
    assert reply["label"] == [7]
    assert bars(page)[0][:2] == ["7 99.0% 99", "9 1.0% 1"]
    assert page.locator("dt").all_text_contents() == ["queue", "preprocess", "predict", "postprocess", "round trip"]
    assert all(re.fullmatch(r"[\d.]+ ms", time) for time in page.locator("dd").all_text_contents())
    assert run_curl(page, tmp_path) == reply
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#curl").text_content()

    page.get_by_label("Request body").fill("[[1, 2]]")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#error")).to_contain_text("but got shape [1, 2]")
    assert bars(page) == []


def test_replies_that_hold_scores_become_bars(visit, server):
    page = visit(server.url, "mirror")
    pets = [{"label": "dog", "score": 0.25}, {"label": "cat", "score": 0.75}]
    drawn = ["cat 75.0% 75", "dog 25.0% 25"]
    for reply, charts in (
        (pets, [drawn]),
        ({"outputs": [pets, pets[:1]]}, [drawn, drawn[1:]]),
        ({"dog": 0.25, "cat": 0.75}, [drawn]),
        ([{"label": "a", "probabilities": {"a": 0.9, "b": 0.8}}], [["a 90.0% 90", "b 80.0% 80"]]),
        ([{"label": 1, "score": 4}, {"label": 2, "score": 2}], [["1 4 100", "2 2 50"]]),
        ({"probabilities": [0] * 999 + [1]}, [["999 100.0% 100", *(f"{n} 0.0% 0" for n in range(4))]]),
        ({"digit": 0, "confidence": 1.0, "n": 0}, []),
        ({"outputs": [[0.5, 0.5]], "id": 2**63 + 1, "text": 'a, "b":  [c]', "none": [{}, [], None]}, []),
    ):
        assert json.loads(run(page, json.dumps(reply))) == reply
        assert bars(page) == charts
        assert page.locator("#reply").is_visible() == (not charts)


def test_users_text_stays_text_even_on_a_phone(visit, server):
    page = visit(server.url, "mirror")
    page.set_viewport_size({"width": 340, "height": 700})
    expect(page.get_by_role("button", name="<i>it's.json")).to_be_visible()
    label = MARKUP + "w" * 200
    run(page, json.dumps([{"label": label, "score": 1}]))
    assert bars(page) == [[f"{label} 100.0% 100"]]
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert run(page, MARKUP, "note=text/html") == MARKUP
    page.get_by_label("Query").fill("do=refuse")
    page.locator("#chooser").set_input_files({"name": MARKUP, "mimeType": "text/html", "buffer": MARKUP.encode()})
    expect(page.locator("#error")).to_have_text(MARKUP)
    expect(page.locator("#file-name")).to_contain_text(MARKUP)
    assert page.locator("i, img[src=x]").count() == 0


@pytest.mark.parametrize("way", ["sample", "choose", "drop", "paste"])
def test_an_image_goes_in_and_comes_back(visit, server, way):
    page = visit(server.url, "mirror")
    if way == "sample":
        page.get_by_role("button", name="seven.png").click()
        expect(page.locator("#preview")).to_be_visible()
        run(page)
    elif way == "choose":
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Choose a file").press("Enter")
        chooser.value.set_files(SEVEN)
    else:
        page.evaluate(
            """([way, bytes]) => {
                const data = new DataTransfer(), options = {bubbles: true, dataTransfer: data, clipboardData: data};
                data.items.add(new File([new Uint8Array(bytes)], "seven.png", {type: "image/png"}));
                document.body.dispatchEvent(new (way === "drop" ? DragEvent : ClipboardEvent)(way, options));
            }""",
            [way, list(SEVEN.read_bytes())],
        )
    width = int.from_bytes(SEVEN.read_bytes()[16:20])
    for image in ("#preview", "#picture"):
        expect(page.locator(image)).to_have_js_property("naturalWidth", width)
        expect(page.locator(image)).to_be_visible()


def test_curl_sends_what_the_page_sends(visit, server, tmp_path):
    page = visit(server.url, "mirror")
    note = "a b'[1]{2}$HOME"
    page.get_by_label("Query").fill(f"do=digest&note={note}")
    page.get_by_label("Type").fill("text/plain; charset=utf-8")
    for text in ('@it\'s "$HOME" `id` \\ ! é\n\n', "a\tb", "long " * 500):
        sent = {"sha256": hashlib.sha256(text.encode()).hexdigest(), "type": "text/plain; charset=utf-8", "note": note}
        assert json.loads(run(page, text)) == run_curl(page, tmp_path) == sent
    for name in ("it's a $file.png", "-"):
        page.locator("#chooser").set_input_files({"name": name, "mimeType": "image/png", "buffer": SEVEN.read_bytes()})
        sent = {"sha256": hashlib.sha256(SEVEN.read_bytes()).hexdigest(), "type": "image/png", "note": note}
        assert json.loads(finished(page)) == run_curl(page, tmp_path) == sent


@pytest.mark.parametrize("end", ["stream", "break", "stop"])
def test_a_streamed_reply_appears_as_it_comes(visit, server, tmp_path, end):
    page = visit(server.url, "mirror")
    (gate := tmp_path / "gate").touch()
    page.get_by_label("Type").fill("text/plain")
    page.get_by_label("Query").fill(f"do={end.replace('stop', 'stream')}&note={gate}")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#reply")).to_have_text("first")
    if end == "stop":
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("status")).to_have_text("Stopped")
    gate.unlink()
    if end == "stream":
        assert finished(page) == "first second"
        assert page.locator("dt").all_text_contents() == ["first byte", "round trip"]
    elif end == "break":
        assert finished(page) == "first "
        expect(page.locator("#error")).to_contain_text("The reply broke off")


def test_a_model_with_no_sample_gets_an_example(visit, server, tmp_path):
    page = visit(server.url, "wide")
    assert json.loads(run(page)) == run_curl(page, tmp_path) == {"y": [[[[1]], [[1]], [[1]]]], "t": ["text"]}
    page.get_by_label("Model").first.select_option("huge")
    expect(page.locator("#problem")).to_contain_text("too large to show")
    page.locator("#chooser").set_input_files({"name": "X.NPY", "mimeType": "", "buffer": b"x"})
    expect(page.get_by_label("Type")).to_have_value("application/x-npy")


@pytest.mark.parametrize("slash", ["", "/"])
def test_behind_a_stage_and_a_key(visit, stage, slash, tmp_path):
    page = visit(stage + slash)
    expect(page.locator("#problem")).to_have_text("This server needs an API key.")
    page.keyboard.type("wrong\n")
    expect(page.locator("#problem")).to_have_text("The API key was refused.")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#curl")).to_contain_text("0, 0, 2, 13")
    assert json.loads(run(page)) == run_curl(page, tmp_path)
    assert bars(page)[0][0] == "7 99.0% 99"
    assert KEY not in page.content() + page.url
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_a_lazy_model_is_listed_and_its_example_follows_its_load(visit, locked):
    page = visit(locked.url)
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_label("Model").first.select_option(label="double (not loaded)")
    assert json.loads(run(page, "[1, 2, 3]")) == [2, 4, 6]
    page.get_by_role("button", name="example.json").click()
    expect(page.get_by_label("Request body")).to_have_value(re.compile("1, 1, 1"))
    assert page.locator("#model option").all_text_contents() == ["digits", "double"]


def test_only_the_page_is_open_and_only_samples_are_served(server, locked):
    paths = ("/", "/playground/models", "/playground/models/digits/samples/1")
    assert [locked.http.get(path).status_code for path in paths] == [200, 401, 401]
    policy = locked.http.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert "require-trusted-types-for 'script'" in policy
    assert "unsafe" not in policy
    sample = server.http.get("/playground/models/mirror/samples/2")
    assert (sample.content, sample.headers["content-type"]) == (SEVEN.read_bytes(), "application/octet-stream")
    for path in ("mirror/samples/0", "mirror/samples/3", "mirror/samples/handler.py", "wide/samples/2", "x/samples/1"):
        assert server.http.get(f"/playground/models/{path}").json()["type"] == "NotFound"


def test_the_page_and_its_samples_come_through_lambda(function, server):
    page = server.http.get("/")
    invoke = function(SEVEN.parents[1], EMBERLET_API_KEYS=KEY).invoke
    for gateway in GATEWAYS:
        for path in ("/", "") if gateway.endswith("stage") else ("/",):
            reply = invoke(http_event(gateway, path, method="GET"))
            assert (reply["statusCode"], body_of(reply)) == (200, page.content)
            assert page.headers["content-security-policy"] in json.dumps(reply)
        sample = http_event(gateway, "/playground/models/digit-images/samples/1", b"", {"x-api-key": KEY}, "GET")
        assert body_of(invoke(sample)) == SEVEN.read_bytes()


def test_an_image_holds_the_page():
    files = runtime_files(Python("/usr/bin/python3.12", (3, 12, 0), ()))
    assert "lib/python3.12/site-packages/emberlet/api/playground/page.html" in files


def test_a_terminal_is_told_where_the_page_is():
    (reader, terminal), port, text = pty.openpty(), free_port(), ""
    with subprocess.Popen(
        [EMBERLET, "serve", DIGITS, "--port", str(port)], stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        try:
            while "Try: " not in text:
                text += os.read(reader, 4096).decode()
        finally:
            process.kill()
            os.close(reader)
    assert f"The playground is at http://127.0.0.1:{port}/" in text


def test_each_function_of_a_serve_model_can_be_called(visit, serve, folder):
    source = """
        import emberlet

        class Words:
            def predict(self, word: str): return word.upper()
            def repeat(self, word: str, times: int = 2): return word * times

        served = emberlet.ServeModel(Words())
    """
    page = visit(serve(folder({"server.py": source})).url)
    expect(page.get_by_label("Request body")).to_have_value(re.compile("word"))
    assert "HI" in run(page, '{"word": "hi"}')
    page.get_by_label("Function").select_option("repeat")
    assert "hihihi" in run(page, '{"word": "hi"}', "times=3")
    run(page, query="times=many")
    expect(page.locator("#error")).to_contain_text("expected int")
