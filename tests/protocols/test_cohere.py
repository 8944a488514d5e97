import re

import cohere
import httpx
import pytest

from support.cloud import Cloud
from support.ecr import serving
from support.models import write_folder
from support.protocol_models import CANDIDATES, QUERY, assert_ranked, reranker
from support.servers import Server
from support.tasks import embedder
from support.tools import ROOT

KEY = "a-key-for-this-test"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    root = tmp_path_factory.mktemp("cohere")
    folders = write_folder(root / "embedder", embedder()), write_folder(root / "reranker", reranker())
    server = Server([*folders, "--api-keys", KEY], root / "process")
    yield server.wait_ready().url
    server.kill()


@pytest.fixture(scope="module")
def connect(url):
    with httpx.Client(trust_env=False) as http:
        yield lambda kind, key=KEY: kind(key, base_url=url, httpx_client=http)


def pairs(reply):
    return [(each.index, each.relevance_score) for each in reply.results]


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_the_clients_rerank_under_the_vendors_model_name(connect, kind):
    rerank = connect(kind).rerank
    reply = rerank(model="rerank-v3.5", query=QUERY, documents=CANDIDATES)
    assert_ranked(pairs(reply))
    assert (reply.model, reply.meta.warnings, reply.results[0].dict().get("document")) == ("reranker", None, None)
    assert reply.usage["total_tokens"] == reply.meta.tokens.input_tokens == 29
    assert_ranked(pairs(rerank(model="reranker", query=QUERY, documents=CANDIDATES, top_n=2)), top=2)
    with pytest.raises(cohere.UnauthorizedError):
        connect(kind, "another").rerank(model="reranker", query=QUERY, documents=CANDIDATES)


def test_documents_may_be_objects_and_come_back(connect):
    rerank = connect(cohere.Client).rerank
    reply = rerank(query=QUERY, documents=[{"text": CANDIDATES[0]}, *CANDIDATES[1:]], return_documents=True)
    assert_ranked(pairs(reply))
    assert [each.document.text for each in reply.results] == [CANDIDATES[each.index] for each in reply.results]
    objects = [{"body": text, "text": "bad"} for text in CANDIDATES]
    assert_ranked(pairs(rerank(query=QUERY, documents=objects, rank_fields=["body"])))
    joined = rerank(query=QUERY, documents=objects[:1], rank_fields=["text", "body"])
    assert pairs(joined) == pairs(rerank(query=QUERY, documents=["text: bad\nbody: bad plot"]))


def test_the_reply_warns_of_what_was_cut_or_ignored(connect):
    reply = connect(cohere.ClientV2).rerank(
        model="reranker", query=QUERY, documents=["bad " * 50], max_tokens_per_doc=9
    )
    assert reply.meta.warnings == ["ignored: 'max_tokens_per_doc'", "documents cut to the model's length: 1"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": "embedder"}, "embedder is not served with the task rerank"),
        ({"documents": []}, "at least one"),
        ({"documents": ["good", {"title": "bad"}]}, "document 1 must be a string, or have one as 'text'"),
        ({"top_n": 0}, "top_n must be"),
        ({"query": 1}, "query must be a string"),
    ],
)
def test_errors_reach_the_client(connect, changes, words):
    with pytest.raises(cohere.BadRequestError) as raised:
        connect(cohere.Client).rerank(**{"query": QUERY, "documents": CANDIDATES} | changes)
    assert words in raised.value.body["message"]


def test_the_retrieval_guides_program_signs_its_calls(url, monkeypatch, capsys):
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/retrieval.md").read_text(), re.DOTALL)
    cloud = Cloud(url, server_url=url)

    def with_key(request):
        request.headers["x-api-key"] = KEY
        return cloud.answer(request)

    with serving(with_key) as front:
        monkeypatch.setenv("URL", f"http://{front}/")
        exec(program, {})
    assert cloud.calls == ["predict"] * 3
    assert re.fullmatch(r"([01]\.\d{3} .+\n){2}", capsys.readouterr().out)
