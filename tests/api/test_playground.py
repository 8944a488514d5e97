"""The playground, in headless Chromium against real servers."""

import hashlib
import json
import os
import pty
import re
import shutil
import subprocess

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from emberlet_packager.image.layout import Python, runtime_files
from support.aws_lambda import GATEWAYS, Function, body_of, http_event
from support.models import DOUBLE, write_folder
from support.playground import CHURN, CUSTOMERS, DIGITS, LONG_ID, MODELS, SEVEN, gateway_to
from support.servers import Server, wait_for
from support.tables import pickled
from support.tasks import embedding
from support.tools import EMBERLET, free_port, require

pytestmark = pytest.mark.slow

KEY = "correct-horse"
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("playground")


@pytest.fixture(scope="module")
def server(home):
    server = Server([DIGITS, *(write_folder(home / name, MODELS[name]) for name in MODELS)], home / "open")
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
def on_lambda(home):
    function = Function(home / "lambda", {"EMBERLET_MODELS": f"{DIGITS},{SEVEN.parents[1]}", "EMBERLET_API_KEYS": KEY})
    yield function
    function.kill()


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    expect.set_options(timeout=30_000)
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

    def open_page(url, model=None, path=""):
        opened.append(url.rstrip("/"))
        page.goto(url + path)
        if model:
            choose(page, model)
        return page

    yield open_page
    page.close()
    assert faults == []
    assert [url for url in asked if KEY in url or not url.startswith((*opened, "blob:", "data:"))] == []


def choose(page, model):
    page.locator("#model").select_option(model)
    expect(page.locator("#curl")).not_to_contain_text("--data-raw ''")  # the sample has come


def texts(page, selector):
    return page.locator(selector).all_text_contents()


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
    """Each chart's rows, as label, figure, and the percentage of its track that any bar covers."""
    return page.evaluate("""() => [...document.querySelectorAll(".bars")].map(list => [...list.children].map(
        ({children: [label, figure, track]}) => [label.textContent, figure.textContent,
            ...track ? [Math.round(100 * track.firstChild.offsetWidth / track.offsetWidth)] : []].join(" ")))""")


def run_curl(page, folder):
    require("curl")
    if (link := page.locator("#save-request")).is_visible():
        with page.expect_download() as download:
            link.click()
        download.value.save_as(folder / link.get_attribute("download"))
    command = page.locator("#curl").text_content() + " --silent --fail-with-body --noproxy '*'"
    return json.loads(subprocess.check_output(command, shell=True, cwd=folder, env=os.environ | {"API_KEY": KEY}))


def test_a_sample_runs_from_the_keyboard_and_gives_bars_timings_and_curl(visit, server, tmp_path):
    page = visit(next(line["playground"] for line in server.logs() if "playground" in line))
    expect(page.get_by_label("Request body")).to_have_value(re.compile("0, 0, 2, 13"))
    for _ in range(7):  # the model, the sample, the file, the body, its type, the query, Run
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    reply = json.loads(finished(page))
    assert reply["label"] == [7]
    assert bars(page)[0][:2] == ["position 7 99.0% 99", "position 9 1.0% 1"]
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


def test_scores_become_bars_and_only_probabilities_become_percentages(visit, server):
    page = visit(server.url, "mirror")
    pets = [{"label": "dog", "score": 0.25}, {"label": "cat", "score": 0.75}]
    drawn = ["cat 75.0% 75", "dog 25.0% 25"]
    for reply, charts in (
        (pets, [drawn]),
        ({"outputs": [pets, pets[:1]]}, [drawn, ["dog 0.25"]]),
        ({"label": "positive", "score": 1}, [["positive 1"]]),
        ([*pets, pets[0]], [["cat 0.75 75", "dog 0.25 25", "dog 0.25 25"]]),
        ({"name": "cat", "centre": {"x": 0.48, "y": 0.52}}, []),
        ([{"label": "a", "probabilities": {"a": 0.9, "b": 0.8}}], [["a 90.0% 90", "b 80.0% 80"]]),
        ({"probs": {"a": 0.9999, "b": 0.0001}}, [["a >99.9% 100", "b <0.1% 0"]]),
        ([{"label": 2**63 + 1, "score": 3}, {"label": 2, "score": -1}], [[f"{2**63 + 1} 3 75", "2 -1 25"]]),
        ({"proba": [0] * 999 + [1]}, [["position 999 100.0% 100", *(f"position {n} 0.0% 0" for n in range(4))]]),
        ({"probabilities": [4.5, -2]}, []),
        ({"digit": 0, "confidence": 1.0, "n": 0}, []),
        ({"outputs": [[0.5, 0.5]], "id": 2**63 + 1, "text": 'a, "b":  [c]\n}', "none": [{}, [], None]}, []),
    ):
        assert json.loads(run(page, json.dumps(reply))) == reply
        assert bars(page) == charts
        assert page.locator("#reply").is_visible()


def test_a_classifier_shows_its_own_label_and_marks_positions(visit, server):
    page = visit(server.url, "from-one")
    run(page, "[[0.04, 0.94, 0.02], [0.1, 0.2, 0.7]]")
    assert texts(page, ".label") == ["label 2", "label 3"]
    assert [chart[0] for chart in bars(page)] == ["position 1 94.0% 94", "position 2 70.0% 70"]
    choose(page, "mirror")
    run(page, '{"label": "setosa", "probabilities": [0.9, 0.1]}')
    assert texts(page, ".label") == ["label setosa"]


def test_a_tasks_top_scores_are_percentages_unless_they_are_raw(visit, server):
    page = visit(server.url, "classifier")
    [best] = json.loads(run(page, '"good"', "top_k=1"))
    assert bars(page)[0][0].startswith(f"{best['label']} {best['score']:.1%}")
    [best] = json.loads(run(page, query="top_k=1&function_to_apply=sigmoid"))
    assert bars(page) == [[f"{best['label']} {best['score']:.4g}"]]


def test_embeddings_are_short_rows_with_their_similarity(visit, server):
    page = visit(server.url, "embedder")
    expect(page.locator("#hint")).to_contain_text("send a list")
    run(page)
    assert texts(page, ".label")[0] == "2 vectors of 4"
    sentences = ["good film", "very bad plot", "not good"]
    run(page, json.dumps(sentences[:2]))
    assert texts(page, ".label")[1] == f"Cosine similarity {embedding(sentences[0]) @ embedding(sentences[1]):.3f}"
    assert texts(page, ".numbered p") == sentences[:2]
    assert json.loads(texts(page, ".numbered code")[0]) == pytest.approx(embedding(sentences[0]), abs=1e-3)
    assert not page.locator("#reply").is_visible()
    run(page, json.dumps({"inputs": sentences}))
    assert texts(page, "td") == [f"{embedding(a) @ embedding(b):.3f}" for a in sentences for b in sentences]


def test_passages_are_shown_in_their_rank(visit, server):
    page, passages = visit(server.url, "rerank"), ["bad", f"good {MARKUP}", "film film"]
    ranked = json.loads(run(page, json.dumps({"inputs": {"query": "film", "texts": passages}})))["outputs"]
    assert texts(page, ".passage") == [passages[each["index"]] for each in ranked] != passages
    assert texts(page, ".numbered span") == [f"{each['score']:.4g}" for each in ranked]
    expect(page.locator("#truncated")).to_contain_text("did not read all of 1 text")


def test_entities_and_answers_are_marked_by_code_points(visit, server):
    page, text = visit(server.url, "token-classification"), "😀😀 good <i> 𝒳 films, café 北 badly"  # noqa: RUF001
    found = json.loads(run(page, json.dumps({"inputs": [text, "good film"]})))["outputs"]
    assert texts(page, ".marked") == [text, "good film"]
    marks = page.locator("mark").evaluate_all("marks => marks.map(mark => [mark.textContent, mark.dataset.group])")
    assert marks == [[each["word"], each["entity_group"]] for entities in found for each in entities]
    assert found[0][-1]["start"] > 2

    choose(page, "question-answering")
    answers = json.loads(run(page, json.dumps({"question": "good", "context": text}), "top_k=2"))
    assert (texts(page, ".marked"), texts(page, "mark")) == ([text], [answers[0]["answer"]])
    assert texts(page, ".bars bdi") == [each["answer"] for each in answers]

    choose(page, "mirror")  # a handler's offsets may count something else
    for start, marked in ((2, ["yes"]), (3, [])):
        run(page, json.dumps({"context": "😀 yes no", "answer": "yes", "score": 1, "start": start, "end": start + 3}))
        assert texts(page, "mark") == marked


def test_a_table_model_has_a_form_with_its_categories(visit, server):
    page = visit(server.url, "churn")
    assert texts(page, "#fields bdi") == ["age", "plan", "owner", "shop"]
    assert texts(page, "[aria-label=plan] option") == ["<i>max", "basic", "plus", "(missing)"]
    page.get_by_label("age", exact=True).fill("61")
    for name, choice in {"plan": "plus", "owner": "true", "shop": str(LONG_ID + 2)}.items():
        page.get_by_label(name, exact=True).select_option(label=choice)
    row = {"age": 61, "plan": "plus", "owner": True, "shop": LONG_ID + 2}
    [chances] = CHURN.predict_proba(CUSTOMERS[:1].assign(**row))
    run(page)
    assert texts(page, ".label") == [f"label {CHURN.classes_[chances.argmax()]}"]
    assert bars(page)[0][0].startswith(f"{CHURN.classes_[chances.argmax()]} {chances.max():.1%}")
    page.get_by_label("age", exact=True).fill("6l")
    run(page)
    expect(page.locator("#error")).to_contain_text("'6l'")

    page.get_by_role("button", name="Text", exact=True).click()
    body = page.get_by_label("Request body")
    assert json.loads(body.input_value()) == row | {"age": "6l"}
    body.fill(json.dumps({"instances": [row | {"plan": "gold", "id": LONG_ID}]}))
    page.get_by_role("button", name="Form").click()
    assert texts(page, "[aria-label=plan] :checked") == ["gold (not listed)"]
    page.get_by_label("age", exact=True).fill("")
    page.get_by_role("button", name="Text", exact=True).click()
    assert json.loads(body.input_value()) == {"instances": [row | {"plan": "gold", "id": LONG_ID, "age": None}]}

    body.fill(two_rows := json.dumps([row, row]))
    page.get_by_role("button", name="Form").click()
    expect(page.get_by_label("age", exact=True)).to_have_value("1")
    page.get_by_role("button", name="Restore my edit").click()
    expect(body).to_have_value(two_rows)


def test_columns_with_no_names_and_named_features_have_forms(visit, server):
    page = visit(server.url, "unnamed")
    page.locator("#fields input").last.fill("3")
    assert json.loads(run(page)) == pytest.approx(31)
    choose(page, "features")
    page.get_by_label("b", exact=True).fill("2.5")
    assert json.loads(run(page)) == {"y": [2, 5, 2]}


def test_the_form_follows_a_reload_and_gives_away_no_name(visit, serve, tmp_path):
    def save(plans):
        rows = pd.DataFrame({"plan": plans * 150, "user": [f"private{number}" for number in range(300)]})
        model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LinearRegression()).fit(rows, range(300))
        return write_folder(tmp_path / "plans", {"model.joblib": pickled(model)})

    server = serve(save(["basic", "plus"]), "--reload", "--poll-seconds", 0.05)
    page = visit(server.url, "plans")
    assert texts(page, "[aria-label=plan] option") == ["basic", "plus", "(missing)"]
    for path in ("/playground/models", "/playground/models/plans/samples/1"):
        assert "private" not in server.http.get(path).raise_for_status().text
    save(["basic", "gold"])
    expect(page.locator("[aria-label=plan] option")).to_have_text(["basic", "gold", "(missing)"])


def test_a_large_score_keeps_its_whole_digits(visit, server):
    page = visit(server.url, "mirror")
    run(page, '{"label": "price", "score": 123456.78}')
    assert bars(page) == [["price 123456.8"]]


def test_what_was_typed_outlasts_another_model_a_sample_and_a_file(visit, server):
    page = visit(server.url, "mirror")
    body, kind, query = (page.get_by_label(name) for name in ("Request body", "Type", "Query"))
    kind.fill("text/csv")
    assert run(page, "1,2", "a=b") == "1,2"
    choose(page, "digits")
    expect(kind).to_have_value("application/json")
    choose(page, "mirror")
    assert [each.input_value() for each in (body, kind, query)] == ["1,2", "text/csv", "a=b"]

    page.get_by_role("button", name="it's.json").click()
    expect(body).to_have_value(re.compile("first"))
    page.get_by_role("button", name="Restore my edit").click()
    assert [each.input_value() for each in (body, kind)] == ["1,2", "text/csv"]

    page.locator("#chooser").set_input_files(SEVEN)
    expect(kind).to_have_value("image/png")
    page.get_by_role("button", name="Remove").click()
    assert run(page) == "1,2"
    expect(page.get_by_role("status")).to_contain_text("text/csv")


def test_a_reply_is_marked_once_its_request_changes(visit, server):
    page = visit(server.url, "mirror")
    run(page, "[1]")
    for name, other in {"Request body": "[2]", "Type": "text/csv", "Query": "a=b"}.items():
        field = page.get_by_label(name)
        sent = field.input_value()
        expect(page.locator("#stale")).to_be_hidden()
        field.fill(other)
        expect(page.get_by_text("The request has changed since this reply.")).to_be_visible()
        field.fill(sent)


def test_a_handlers_refusal_is_shown_whole_and_asks_for_no_key(visit, server):
    page, refusal = visit(server.url, "mirror"), {"message": "not in your plan", "upgrade": "pro"}
    for status in (401, 403):
        assert json.loads(run(page, json.dumps(refusal), f"do={status}")) == refusal
        expect(page.locator("#error")).to_have_text("not in your plan")
        assert page.locator("#reply").is_visible()
        assert not page.get_by_label("API key").is_visible()


def test_under_reload_a_broken_edit_is_shown_and_a_stale_sample_blocks_nothing(visit, serve, tmp_path):
    subprocess.run([EMBERLET, "init", tmp_path / "new"], check=True, capture_output=True)
    source = (handler := tmp_path / "new/handler.py").read_text()
    server = serve(handler.parent, "--reload", "--poll-seconds", 0.05)
    page = visit(server.url, "new")
    earlier = run(page, '{"text": "good"}')
    assert bars(page) == [["positive 1"]]

    handler.write_text(source + "def broken(\n")
    notice = page.locator("#load-error")
    expect(notice).to_contain_text(re.compile(r"earlier files.\s.*SyntaxError.*handler.py, line 22"))
    assert run(page) == earlier
    assert notice.is_visible()

    handler.write_text(source.replace("text: str)", "text: str, language: str)"))
    expect(page.locator("#stale")).to_have_text("The model has changed since this reply.")
    assert not notice.is_visible()
    assert "its warm-up on example.json failed" in server.stderr
    run(page)
    expect(page.locator("#error")).to_contain_text("language")
    assert run(page, query="language=en") == earlier


def test_a_numbered_version_that_fails_is_kept_out_and_its_error_is_for_the_log(serve, tmp_path):
    def version(parameter):
        handler = f"class Model:\n def predict(self, x: int, {parameter}): return x"
        return {"handler.py": handler, "emberlet.toml": '[[samples]]\ninput = "s.json"', "s.json": '{"x": 1}'}

    write_folder(tmp_path / "m/1", version("y=0"))
    server = serve(tmp_path / "m", "--reload", "--poll-seconds", 0.05)
    write_folder(tmp_path / "next", version("secret: int")).rename(tmp_path / "m/2")
    wait_for(lambda: "failed to load: its warm-up" in server.stderr)
    assert "secret" in server.stderr
    [entry] = server.http.get("/playground/models").json()["models"]
    assert "reload" not in entry
    assert "secret" not in json.dumps(entry)
    assert server.http.post("/invocations", json={"x": 1}).headers["x-model-version"] == "1"


def test_users_text_stays_text_even_on_a_phone(visit, server):
    page = visit(server.url, "mirror")
    page.set_viewport_size({"width": 340, "height": 700})
    expect(page.get_by_role("button", name="<i>it's.json")).to_be_visible()
    label = MARKUP + "w" * 200
    run(page, json.dumps([{"label": label, "score": 1}]))
    assert bars(page) == [[f"{label} 1"]]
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
        assert page.get_by_text("It reads a file. Save request.txt").is_visible() == (text[0] != "@")
        assert not page.locator("#needs-key").is_visible()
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
        [request_id] = re.findall(r"log has it, under the request ID (.+)\.", page.locator("#error").text_content())
        wait_for(lambda: any(request_id in line and "RuntimeError" in line for line in server.stderr.splitlines()))


def test_a_stream_of_events_shows_its_error(visit, server):
    page = visit(server.url, "mirror")
    assert run(page, query="do=events").startswith("data: first")
    expect(page.locator("#error")).to_have_text("no more words")


def test_a_phone_follows_a_stream(visit, server, tmp_path):
    page = visit(server.url, "mirror")
    page.set_viewport_size({"width": 340, "height": 600})
    for gate in (middle := tmp_path / "long", end := tmp_path / "long.end"):
        gate.touch()
    page.get_by_label("Query").fill(f"do=stream&note={middle}")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#reply")).to_be_in_viewport(ratio=1)
    middle.unlink()
    expect(page.locator("#reply")).to_contain_text("more")
    expect(page.locator("#reply")).to_be_in_viewport(ratio=1)
    assert page.locator("#reply").evaluate("view => view.scrollHeight - view.scrollTop - view.clientHeight") < 2
    end.unlink()


def test_a_model_with_no_sample_gets_an_example(visit, server, tmp_path):
    page = visit(server.url, "wide")
    assert json.loads(run(page)) == run_curl(page, tmp_path) == {"y": [[[[1]], [[1]], [[1]]]], "t": ["text"]}
    page.locator("#model").select_option("huge")
    expect(page.locator("#problem")).to_contain_text("too large to show")
    page.locator("#chooser").set_input_files({"name": "X.NPY", "mimeType": "", "buffer": b"x"})
    expect(page.get_by_label("Type")).to_have_value("application/x-npy")


@pytest.mark.parametrize(("gateway", "slash"), [("url", "/"), ("http-stage", ""), ("http-stage", "/"), ("rest", "")])
def test_on_lambda_behind_a_key_and_a_stage(visit, on_lambda, gateway, slash, tmp_path):
    with gateway_to(on_lambda, gateway) as url:
        page = visit(url + slash)
        expect(page.locator("#problem")).to_have_text("This server needs an API key.")
        page.keyboard.type("wrong\n")
        expect(page.locator("#problem")).to_have_text("The API key was refused.")
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")
        choose(page, "digits")
        expect(page.locator("#curl")).to_contain_text("0, 0, 2, 13")
        assert json.loads(run(page)) == run_curl(page, tmp_path)
    assert texts(page, ".label") == ["label 7"]
    assert page.get_by_text("export API_KEY=").is_visible()
    assert KEY not in page.content() + page.url
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_where_an_old_server_has_the_root(visit, serve):
    page = visit(serve(DIGITS, "--dialect", "mms").url, "digits", "/playground")
    assert json.loads(run(page))["label"] == [7]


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


def test_the_page_and_its_samples_come_through_lambda(on_lambda, server):
    page, invoke = server.http.get("/"), on_lambda.invoke
    for gateway in GATEWAYS:
        for path in ("/", "") if gateway.endswith("stage") else ("/",):
            reply = invoke(http_event(gateway, path, method="GET"))
            assert (reply["statusCode"], body_of(reply)) == (200, page.content)
            assert page.headers["content-security-policy"] in json.dumps(reply)
        sample = http_event(gateway, "/playground/models/digit-images/samples/1", b"", {"x-api-key": KEY}, "GET")
        assert body_of(invoke(sample)) == SEVEN.read_bytes()


def test_an_image_holds_the_page():
    files = runtime_files(Python("/usr/bin/python3.12", (3, 12, 0), ()))
    for name in ("page.html", "style.css", "scripts/main.js"):
        assert f"lib/python3.12/site-packages/emberlet/api/playground/{name}" in files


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
