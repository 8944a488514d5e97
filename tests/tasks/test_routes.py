"""The tasks whose items or answers have several parts, through every way in."""

import json

import msgspec
import numpy as np
import pytest

from support.aws_lambda import body_of, http_event
from support.tasks import outputs, tiny_model

TEXTS = ["Good films, badly", "🙂 café"]
# As columns.
INPUTS = {
    "rerank": {"query": TEXTS, "texts": [["bad", "good film", "北"], ["film", "cafe", "bads"]]},
    "token-classification": {"text": TEXTS},
    "question-answering": {"question": ["good", "bad film"], "context": TEXTS},
    "zero-shot-classification": {"text": TEXTS, "candidate_labels": [["film", "bad"], ["good", "cafe"]]},
}
each_task = pytest.mark.parametrize("task", INPUTS)


def items(task):
    return [dict(zip(INPUTS[task], row, strict=True)) for row in zip(*INPUTS[task].values(), strict=True)]


def infer(model, columns, **parameters):
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": np.shape(data), "data": data} for name, data in columns.items()
    ]
    reply = model.post("/v2/models/m/infer", json={"inputs": inputs, "parameters": parameters})
    assert reply.status_code == 200, reply.text
    return {each["name"]: np.reshape(each["data"], each["shape"]).tolist() for each in reply.json()["outputs"]}


@each_task
def test_the_tensor_protocols_give_the_same_answers(client, task):
    model = client(tiny_model(task))
    answers = [each if type(each) is list else [each] for each in outputs(model, items(task))]
    rows = [{field: [record[field] for record in answer] for field in answers[0][0]} for answer in answers]
    columns = {field: [row[field] for row in rows] for field in rows[0]}
    assert model.post("/v1/models/m:predict", json={"instances": items(task)}).json() == {"predictions": rows}
    assert model.post("/v1/models/m:predict", json={"inputs": INPUTS[task]}).json() == {"outputs": columns}
    tensors, longest = infer(model, INPUTS[task]), max(map(len, answers))
    for field, column in columns.items():
        filler = {str: "", float: 0, int: -1}[type(column[0][0])]
        assert tensors[field] == [values + [filler] * (longest - len(values)) for values in column]
    metadata = model.get("/v2/models/m").json()
    assert [[port["name"] for port in metadata[side]] for side in ("inputs", "outputs")] == [
        [*INPUTS[task]],
        [*columns],
    ]


def test_a_flat_list_is_for_every_row_and_parameters_are_options(client):
    ranker, judge = (client(tiny_model(task)) for task in ("rerank", "zero-shot-classification"))
    [best] = outputs(ranker, {"query": "good", "texts": TEXTS}, top_k=1)
    assert infer(ranker, {"query": ["good"], "texts": TEXTS}, top_k=1) == {key: [[best[key]]] for key in best}
    assert list(infer(ranker, {"text": ["good"], "text_pair": ["bad"]})) == ["label", "score"]
    shared = infer(judge, {"text": TEXTS, "candidate_labels": ["film", "bad", "good"]})
    assert shared == infer(judge, {"text": TEXTS}, candidate_labels="film,bad,good")


@pytest.mark.parametrize(
    "body", [{"inputs": {"texts": TEXTS}}, {"inputs": {"query": TEXTS}}, {"instances": [{"query": "a"}]}]
)
def test_half_of_an_item_is_not_taken_for_a_text(client, body):
    reply = client(tiny_model("rerank")).post("/v1/models/m:predict", json=body)
    assert (reply.status_code, "query" in reply.text) == (400, True)


def test_texts_with_no_entities_give_empty_tensors(client):
    assert infer(client(tiny_model("token-classification")), {"text": ["", " "]})["word"] == [[], []]


@each_task
def test_other_formats_and_the_schema_agree(client, task):
    from jsonschema import validate
    from openapi_spec_validator import validate as validate_document

    model = client(tiny_model(task))
    expected = outputs(model, items(task))
    lines = "\n".join(map(json.dumps, items(task)))
    reply = model.post("/invocations", content=lines, headers={"content-type": "application/jsonlines"})
    assert list(map(json.loads, reply.text.splitlines())) == expected
    reply = model.post("/invocations", json=items(task), headers={"accept": "application/msgpack"})
    assert list(map(len, msgspec.msgpack.decode(reply.content))) == list(map(len, expected))

    validate_document(document := model.get("/openapi.json").json())
    operation = document["paths"]["/invocations"]["post"]
    assert all(each["schema"]["description"] for each in operation["parameters"] if each["name"] != "model_name")
    body = {"inputs": TEXTS if task == "token-classification" else items(task)}
    validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
    validate({"outputs": expected}, operation["responses"]["200"]["content"]["application/json"]["schema"])


@pytest.mark.slow
def test_on_lambda(client, folder, function):
    models = {task: tiny_model(task) for task in INPUTS}
    invoke = function(*(folder(files, task) for task, files in models.items())).invoke
    for task, files in models.items():
        expected = outputs(client(files), items(task))
        reply = invoke(http_event("url", f"/predictions/{task}", json.dumps(items(task)).encode()))
        assert (json.loads(body_of(reply)), reply["headers"]["x-truncated-count"]) == (expected, "0")
