"""Models for each of the playground's views, and a gateway that turns a browser's requests into Lambda's events."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from support.aws_lambda import body_of, http_event
from support.models import DOUBLE, identity
from support.tables import TABLE, TARGETS, pickled
from support.tasks import CLASSIFIER, embedder, text_model, tiny_model
from support.tools import SAMPLE_MODELS

DIGITS, SEVEN = SAMPLE_MODELS / "digits", SAMPLE_MODELS / "digit_images/samples/seven.png"
LONG_ID = 2**53 + 1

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
                if do.isdigit():
                    context.response.status = int(do)
                if do == "events":
                    context.response.headers["content-type"] = "text/event-stream"
                    return self.events()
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
                yield "\\nmore" * 60 * gate.endswith("long")
                while os.path.exists(gate + ".end"):
                    time.sleep(0.005)

            def events(self):
                yield "first"
                raise emberlet.InputError("no more words")
    """,
}
WIDE = """
g (float[n, 3, 8, 8] x, string[n] s) => (float[n, 3, 1, 1] y, string[n] t) {
    y = GlobalMaxPool(x)
    t = Identity(s)
}"""
# Its classes are 1, 2 and 3, and the input is their probabilities.
FROM_ONE = """
g (float[n, 3] x) => (int64[n] label, float[n, 3] probabilities) <int64 one = {1}> {
    place = ArgMax<axis = 1, keepdims = 0>(x)
    label = Add(place, one)
    probabilities = Identity(x)
}"""

CUSTOMERS = TABLE[["age", "plan", "owner", "calls"]].assign(shop=LONG_ID + 2 * (TABLE.floor == 20))
CUSTOMERS["plan"] = CUSTOMERS.plan.replace("max", "<i>max")
_COLUMNS = make_column_transformer((OneHotEncoder(), ["plan", "owner", "shop"]), ("passthrough", ["age"]))
CHURN = make_pipeline(_COLUMNS, LogisticRegression()).fit(CUSTOMERS, TARGETS["words"])

MODELS = {
    "mirror": MIRROR,
    "wide": {"m.onnx": WIDE},
    "huge": {"m.onnx": identity("float[n, 9000, 9000]")},
    "from-one": {"m.onnx": FROM_ONE},
    "churn": {"model.joblib": pickled(CHURN)},
    "unnamed": {"model.joblib": pickled(LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10]))},
    "features": {"m.onnx": DOUBLE, "emberlet.toml": 'features = ["a", "b", "c"]'},
    "embedder": embedder(),
    "classifier": text_model("text-classification", CLASSIFIER),
    **{task: tiny_model(task) for task in ("rerank", "token-classification", "question-answering")},
}


@contextmanager
def gateway_to(function, gateway):
    """Gives the URL. A stage serves only below /prod, and a REST API has no `binaryMediaTypes`."""
    prefix, one_at_a_time = "" if gateway == "url" else "/prod", threading.Lock()

    class Gateway(BaseHTTPRequestHandler):
        def forward(self):
            if not f"{self.path}/".startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path = self.path.removeprefix(prefix) or ("/" if gateway == "rest" else "")
            headers = {name.lower(): value for name, value in self.headers.items()}
            with one_at_a_time:
                reply = function.invoke(http_event(gateway, path, body, headers, self.command))
            self.send_response_only(reply["statusCode"])
            for name, value in reply["headers"].items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply["body"].encode() if gateway == "rest" else body_of(reply))

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
