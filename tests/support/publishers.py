"""The inputs on which the built-in tasks are held to their publishers' own pipelines."""

import json
from importlib.util import find_spec
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from support.tasks import image_file, outputs

RECORDING = Path(__file__).parents[1] / "conformance" / "tasks.json"
PHOTO_FOLDER = Path(find_spec("sklearn").origin).parent / "datasets" / "images"
TEXT_RECORDING = RECORDING.with_name("text_tasks.json")
STRIDE = 12  # only every twelfth number of an embedding is recorded
TOP_K = 3

TEXTS = [
    "A warm, funny and quietly moving film.",
    "dull",
    "",
    "  Tabs\tand line\r\nbreaks, CAPITALS and [SEP] in the text. ",
    "Café naïve Straße 北京 Привет 🙂",
    "It was not bad, but I would not watch it twice.",
    " ".join(f"On day {day} the river {'rose' if day % 3 else 'fell'} again." for day in range(90)),  # over 512 tokens
]
PAIRS = [
    ["How many people live in Berlin?", "Berlin has about 3.7 million inhabitants."],
    ["How many people live in Berlin?", "Its museums are well known."],
    ["When did the river fall?", TEXTS[-1]],
    [TEXTS[-1][:1501], TEXTS[-1]],
]

_STORY = " ".join(
    f"In {1900 + year} {who} wrote {year + 2} letters from {where}."
    for year, (who, where) in enumerate(
        product(
            ["Marie Curie", "Niels Bohr", "Ada Byron", "Srinivasa Ramanujan", "Emmy Noether", "Lise Meitner"],
            ["Kraków", "New York", "the Royal Society", "São Paulo", "Oslo", "Timbuktu", "Siemens", "Lima", "Cairo"],
        )
    )
)  # over 512 tokens
_ACCENTS = (
    "🙂 👩‍👩‍👧 Zoë met Rene\u0301e Dupont in Malmö,\r\n then 北京 and  São Paulo. 🇫🇷 Angela Merkel stayed in Berlin."
)
_TINY_TEXTS = [
    "Good films, badly",
    "🙂 CAFÉS 北京 badly,\r\n\0goods ☃x bad films",
    "good film, bad cafes 北 goodly films, film bad badly cafe, good 北 bads film cafe good, 北 bad films goodly bad",
]
_STRATEGIES = [{}, *({"aggregation_strategy": name} for name in ("first", "average", "max"))]
_TOPICS = {"candidate_labels": ["cinema", "weather", "café culture"]}
_SQUAD = [
    {"question": "Where did Angela Merkel stay?", "context": _ACCENTS},
    {"question": "Who met Renée?", "context": _ACCENTS},
    {"question": "Where did Lise Meitner write 55 letters from?", "context": _STORY},
    {"question": "What is the boiling point of lead?", "context": TEXTS[0]},
]
_ANSWERING = [{}, {"top_k": 3, "handle_impossible_answer": True}, {"align_to_words": False, "max_answer_len": 2}]
_ZERO_SHOT = [_TOPICS, _TOPICS | {"multi_label": True, "hypothesis_template": "It is about {}."}]
# By model: its task, its items, and the options that each is sent with.
TINY_CASES = {
    "tiny reranker": ("rerank", [{"query": text, "texts": _TINY_TEXTS} for text in _TINY_TEXTS], [{}]),
    "tiny tagger": ("token-classification", _TINY_TEXTS, [*_STRATEGIES, {"stride": 3, "ignore_labels": ["LOC"]}]),
    "tiny reader": (
        "question-answering",
        [{"question": "good film", "context": text} for text in _TINY_TEXTS],
        [*_ANSWERING, {"max_seq_len": 12, "doc_stride": 2, "top_k": 2}],
    ),
    "tiny judge": (
        "zero-shot-classification",
        _TINY_TEXTS,
        [
            {"candidate_labels": ["film", "bad cafes", "北"], "hypothesis_template": "good {}", "multi_label": multi}
            for multi in (False, True)
        ]
        + [{"candidate_labels": "film"}],
    ),
}
TEXT_CASES = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": (
        "rerank",
        [{"query": query, "texts": [text for _, text in PAIRS[:3]] + TEXTS[:5]} for query, _ in PAIRS[1:]],
        [{}],
    ),
    "dslim/bert-base-NER": ("token-classification", [_ACCENTS, _STORY, *TEXTS[:5]], _STRATEGIES),
    "distilbert/distilbert-base-cased-distilled-squad": ("question-answering", _SQUAD, _ANSWERING),
    "deepset/roberta-base-squad2": ("question-answering", _SQUAD, _ANSWERING[:2]),
    "cross-encoder/nli-MiniLM2-L6-H768": ("zero-shot-classification", [*TEXTS[:2], *TEXTS[3:]], _ZERO_SHOT),
    "facebook/bart-large-mnli": (
        "zero-shot-classification",
        [TEXTS[0], "Rain </s> all </s> day.", TEXTS[4]],
        _ZERO_SHOT,
    ),
}


def worst_text_error(client, name):
    """All but the scores must be the same, whether the items come together or alone."""
    _, items, choices = (TINY_CASES | TEXT_CASES)[name]
    errors = []
    for options, recorded in zip(choices, json.loads(TEXT_RECORDING.read_text())[name], strict=True):
        answers = outputs(client, items, **options) + [outputs(client, item, **options) for item in items]
        for item, answer, expected in zip(items * 2, answers, recorded * 2, strict=True):
            answer = answer if type(answer) is list else [answer]
            for record in answer:
                if "start" in record:
                    text, part = (item, "word") if type(item) is str else (item["context"], "answer")
                    assert record.pop(part) == text[record["start"] : record["end"]]
            errors += [abs(ours.pop("score") - theirs[-1]) for ours, theirs in zip(answer, expected, strict=False)]
            assert [list(record.values()) for record in answer] == [record[:-1] for record in expected], options
    return max(errors)


def photos():
    """scikit-learn's two, and other forms of them. Those are lossless, so that no encoder's version matters."""
    files = {name: (PHOTO_FOLDER / name).read_bytes() for name in ("china.jpg", "flower.jpg")}
    china, flower = (Image.open(BytesIO(file)) for file in files.values())
    turned = Image.Exif()
    turned[0x0112] = 6
    return files | {
        "grey.png": image_file(china.convert("L"), compress_level=1),
        "small.webp": image_file(flower.crop((230, 120, 381, 321)), "WEBP", lossless=True),
        "cmyk.tiff": image_file(china.crop((0, 0, 333, 427)).convert("CMYK"), "TIFF"),
        "opaque-alpha.png": image_file(flower.crop((0, 0, 637, 400)).convert("RGBA"), compress_level=1),
        "exif-rotated.png": image_file(flower, exif=turned, compress_level=1),
    }


def summary(pixels):
    """Twelve numbers that a wrong filter, channel order or crop would move: each quarter's mean square, by channel."""
    halves = np.array_split(np.square(np.asarray(pixels, float) + 1), 2, axis=1)
    return np.ravel([quarter.mean(axis=(1, 2)) for half in halves for quarter in np.array_split(half, 2, axis=2)])


_HALF = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
_FAMILIES = "Beit Bit CLIP ConvNext DeiT MobileNetV1 MobileNetV2 Pvt Segformer Siglip ViT"
# Each is a preprocessor_config.json or, with pretrained_cfg, a config.json.
PROCESSORS = {family: {"image_processor_type": f"{family}ImageProcessor"} for family in _FAMILIES.split()} | {
    f"{family}, as first published": {"feature_extractor_type": f"{family}FeatureExtractor", "size": 45} | more
    for family, more in {
        "ConvNext": {"crop_pct": 0.9, "resample": 2},
        "DeiT": {"crop_size": 32},
        "CLIP": {"crop_size": 32, "do_normalize": False},
        "MobileViT": {"crop_size": 32},
        "Siglip": {"size": {"height": 30, "width": 40}, "do_rescale": False, "resample": 1},
        "Beit": {"do_center_crop": True, "crop_size": {"height": 30, "width": 40}},
    }.items()
}
PROCESSORS |= {
    f"timm, {mode}": {"pretrained_cfg": {"input_size": size, "crop_pct": 0.9, "crop_mode": mode} | _HALF | more}
    for mode, size, more in [("center", [3, 33, 33], {}), ("squash", [3, 30, 40], {"interpolation": "bilinear"})]
}
