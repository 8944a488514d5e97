"""The models as a careful user would write them. Every peer calls these, so peers differ only in serving."""

import os

import numpy as np
import onnxruntime

KIND, FOLDER = os.environ["BENCH_KIND"], os.environ["BENCH_MODEL"]
WORKERS, THREADS = int(os.environ.get("BENCH_WORKERS", 1)), int(os.environ.get("BENCH_THREADS", 1))
BATCH_SIZE = int(os.environ.get("BENCH_BATCH_SIZE", 1))
BATCH_DELAY_SECONDS = 0.002
DRAFT, NO_TYPES = "BENCH_DRAFT" in os.environ, "BENCH_NO_TYPES" in os.environ


def load():
    """A function from a list of inputs to a list of answers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(f"{FOLDER}/model.onnx", options, ["CPUExecutionProvider"])
    return {"tiny": _tiny, "narrow": _tiny, "text": _text, "rerank": _rerank, "image": _image}[KIND](session)


def _tiny(session):
    return lambda requests: [session.run(None, {"x": np.array(rows, np.float32)})[0].tolist() for rows in requests]


def _tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_file(f"{FOLDER}/tokenizer.json").compile()


def _feeds(encodings, typed=False):
    lengths = np.array([len(encoding) for encoding in encodings])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids, types = np.zeros(mask.shape, np.int64), np.zeros(mask.shape, np.int64)
    ids[mask] = [token for encoding in encodings for token in encoding.ids]
    if typed:
        types[mask] = [kind for encoding in encodings for kind in encoding.type_ids]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": types}


def _text(session):
    tokenizer = _tokenizer()

    def predict(texts):
        feeds = _feeds(tokenizer.encode_batch(texts, padding=None))
        sums = (session.run(None, feeds)[0] * feeds["attention_mask"][:, :, None]).sum(axis=1)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()

    return predict


def _rerank(session):
    tokenizer = _tokenizer()

    def rank(query, texts):
        """Passages of similar length share a run, so that little is padded."""
        encodings = tokenizer.encode_batch([(query, text) for text in texts], padding=None)
        order, scores = np.argsort([len(encoding) for encoding in encodings]), np.empty(len(texts))
        for start in range(0, len(order), BATCH_SIZE):
            places = order[start : start + BATCH_SIZE]
            scores[places] = session.run(None, _feeds([encodings[i] for i in places], not NO_TYPES))[0][:, 0]
        return [{"index": int(i), "score": float(scores[i])} for i in np.argsort(-scores)]

    return lambda requests: [rank(**request) for request in requests]


def _image(session):
    import json
    from io import BytesIO

    from PIL import Image

    with open(f"{FOLDER}/config.json") as file:
        config = json.load(file)["pretrained_cfg"]
    mean, std = np.array(config["mean"], np.float32), np.array(config["std"], np.float32)
    side, name = int(224 / config["crop_pct"]), session.get_inputs()[0].name

    def pixels(jpeg):
        image = Image.open(BytesIO(jpeg))
        width, height = (int(side * each / min(image.size)) for each in image.size)
        if DRAFT:
            image.draft("RGB", (2 * side, 2 * side))
        image = image.convert("RGB")
        left, top = round((width - 224) / 2), round((height - 224) / 2)
        image = image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + 224, top + 224))
        return ((np.asarray(image, np.float32) / 255 - mean) / std).transpose(2, 0, 1)

    def predict(jpegs):
        logits = session.run(None, {name: np.stack([pixels(jpeg) for jpeg in jpegs])})[0]
        scores = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
        return [[{"label": str(i), "score": float(row[i])} for i in np.argsort(-row)[:5]] for row in scores]

    return predict
