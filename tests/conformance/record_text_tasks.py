"""Records the publishers' answers for the tasks that are named. Only transformers 4 has question-answering."""

import json
import sys
from importlib.metadata import version

import tokenizers
import torch
import transformers

from support.publishers import TEXT_CASES, TEXT_RECORDING, TINY_CASES
from support.tasks import TINY_LABELS, TINY_TOKENS, TYPE_SHIFT, VECTORS, WORD_PIECE

# Those of a record that are compared, with the score last. A pipeline's `word` is rebuilt from tokens.
FIELDS = ("index", "label", "entity_group", "start", "end", "score")


def tiny(task):
    """The same as support.tasks.tiny_model."""

    def forward(input_ids, token_type_ids, attention_mask, **_):
        kept = (torch.from_numpy(VECTORS)[input_ids] + TYPE_SHIFT * token_type_ids[..., None]) * attention_mask[
            ..., None
        ]
        scores = 2 * kept.cumsum(1).sin()
        logits = scores if task == "token-classification" else kept.sum(1)[:, : len(labels)]
        return {"logits": logits, "start_logits": scores[..., 0], "end_logits": scores[..., 1]}

    labels = TINY_LABELS.get(task, ["score"])
    names = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
    config = transformers.BertConfig(hidden_size=12, num_hidden_layers=0, **names)
    kind = {"token-classification": "TokenClassification", "question-answering": "QuestionAnswering"}
    model = getattr(transformers, "BertFor" + kind.get(task, "SequenceClassification"))(config)
    model.forward = forward
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(WORD_PIECE),
        model_max_length=TINY_TOKENS,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **{f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")},
    )
    return {"model": model, "tokenizer": tokenizer}


def answerer(name, task):
    model = tiny(task) if name in TINY_CASES else {"model": name}
    if task == "rerank" and name in TEXT_CASES:
        from sentence_transformers import CrossEncoder

        rank = CrossEncoder(name, device="cpu").rank
        return lambda item: [each | {"index": each["corpus_id"]} for each in rank(item["query"], item["texts"])]
    pipeline = transformers.pipeline("text-classification" if task == "rerank" else task, device="cpu", **model)

    def ranking(item):
        pairs = pipeline([{"text": item["query"], "text_pair": text} for text in item["texts"]], truncation=True)
        return sorted(({"index": n, "score": pair["score"]} for n, pair in enumerate(pairs)), key=lambda x: -x["score"])

    def entities(text, **options):
        stride = min(128, (pipeline.tokenizer.model_max_length - 2) // 2)  # with none, it cuts the text
        return pipeline(text, **{"aggregation_strategy": "simple", "stride": stride} | options)

    def answers(item, **options):
        found = pipeline(**item, **options)
        return found if type(found) is list else [found]

    def labels(text, **options):
        found = pipeline(text, **options)
        return [{"label": label, "score": score} for label, score in zip(found["labels"], found["scores"], strict=True)]

    return {"rerank": ranking, "token-classification": entities, "question-answering": answers}.get(task, labels)


def short(record):
    *others, score = (record[field] for field in FIELDS if field in record)
    return [*(value if type(value) is str else int(value) for value in others), round(float(score), 6)]


def main(tasks):
    recording = json.loads(TEXT_RECORDING.read_text())
    for name, (task, items, choices) in (TINY_CASES | TEXT_CASES).items():
        if task in tasks:
            answer = answerer(name, task)
            recording[name] = [[list(map(short, answer(item, **options))) for item in items] for options in choices]
            recording["transformers"][task] = version("transformers")
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recording.items())
    TEXT_RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
