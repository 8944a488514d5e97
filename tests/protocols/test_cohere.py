import json
import os
import re
import subprocess

import pytest

from support.cloud import Cloud
from support.ecr import serving
from support.protocol_models import CANDIDATES, QUERY, assert_ranked, reranker
from support.tasks import embedder
from support.tools import ROOT, missing

CLIENT = """
import json, os, sys, cohere
url, body = os.environ["URL"], json.loads(sys.argv[1])
v1, v2 = cohere.Client("key", base_url=url), cohere.ClientV2("key", base_url=url)
replies = v1.rerank(**body, return_documents=True), v2.rerank(**body, model="rerank-v3.5", top_n=2)
errors = []
for client, model in ((v2, "embedder"), (cohere.ClientV2("another", base_url=url), "reranker")):
    try:
        client.rerank(**body, model=model)
    except cohere.core.ApiError as error:
        errors.append(type(error).__name__)
print(json.dumps([*(reply.dict() for reply in replies), errors]))
"""


@pytest.fixture
def rerank(client):
    http = client(reranker())
    return lambda **changes: http.post("/v1/rerank", json={"query": QUERY, "documents": CANDIDATES} | changes)


def pairs(reply):
    return [(each["index"], each["relevance_score"]) for each in reply["results"]]


@pytest.mark.slow
def test_the_real_clients_and_the_retrieval_guides_program(serve, folder):
    def run(program, url, *arguments):
        done = subprocess.run(
            [python, "-I", "-c", program, *arguments],
            env=os.environ | {"URL": url},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def with_key(request):
        request.headers["x-api-key"] = "key"
        return cloud.answer(request)

    if not (python := ROOT / ".tools/triton/bin/python").exists():
        missing("the triton environment is not installed: run .ci/install-tools")
    url = serve(folder(embedder(), "embedder"), folder(reranker(), "reranker"), "--api-keys", "key").url
    v1, v2, errors = json.loads(run(CLIENT, url, json.dumps({"query": QUERY, "documents": CANDIDATES})))
    assert_ranked(pairs(v1))
    assert_ranked(pairs(v2), top=2)
    assert [each["document"]["text"] for each in v1["results"]] == [CANDIDATES[index] for index, _ in pairs(v1)]
    assert (v2["meta"]["tokens"]["input_tokens"], errors) == (29, ["BadRequestError", "UnauthorizedError"])

    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/retrieval.md").read_text(), re.DOTALL)
    cloud = Cloud(url, server_url=url)  # it checks each signature
    with serving(with_key) as front:
        assert re.fullmatch(r"([01]\.\d{3} .+\n){2}", run(program, f"http://{front}/"))
    assert cloud.calls == ["predict"] * 3


def test_a_reply_has_both_vendors_fields(rerank):
    reply = rerank(model="jina-reranker-v2", top_n=3)
    body, usage = reply.json(), {"meta": {"tokens": {"input_tokens": 29}}, "usage": {"total_tokens": 29}}
    assert_ranked(pairs(body), top=3)
    assert [list(each) for each in body.pop("results")] == [["index", "relevance_score"]] * 3
    assert body == {"id": reply.headers["x-request-id"], "model": "m", **usage}


def test_documents_may_be_objects_and_come_back(rerank):
    objects = [{"body": text, "text": "bad"} for text in CANDIDATES]
    reply = rerank(documents=objects, rank_fields=["body"], return_documents=True).json()
    assert_ranked(pairs(reply))
    assert [each["document"] for each in reply["results"]] == [objects[index] for index, _ in pairs(reply)]
    assert_ranked(pairs(rerank(documents=[{"text": CANDIDATES[0]}, *CANDIDATES[1:]]).json()))
    joined = rerank(documents=objects[:1], rank_fields=["text", "body"]).json()
    assert pairs(joined) == pairs(rerank(documents=["text: bad\nbody: bad plot"]).json())


def test_the_reply_warns_of_what_was_cut_or_ignored(rerank):
    warnings = rerank(documents=["bad " * 50], max_tokens_per_doc=9).json()["meta"]["warnings"]
    assert warnings == ["ignored: 'max_tokens_per_doc'", "documents cut to the model's length: 1"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"documents": []}, "at least one"),
        ({"documents": ["good", {"title": "bad"}]}, "document 1 must be a string, or have one as 'text'"),
        ({"documents": ["bad " * 50], "truncation": False}, "truncate is false"),
        ({"top_n": 0}, "top_n must be"),
        ({"query": 1}, "query must be a string"),
    ],
)
def test_a_bad_request_names_its_fault(rerank, changes, words):
    reply = rerank(**changes)
    assert (reply.status_code, list(reply.json())) == (400, ["id", "message"])
    assert words in reply.json()["message"]
