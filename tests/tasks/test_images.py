import json
from base64 import b64encode

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from emberlet.core.errors import ModelError
from emberlet.tasks.images import ImagePreprocessor
from support.tasks import image_file, scores, softmax
from support.tools import emberlet

PLAIN = '[image]\nsize = [4, 6]\nscale = 1\n[classification]\nactivation = "none"\ntop_k = 999'
COLOUR = Image.new("RGB", (30, 20), (200, 100, 50))
NOISE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
FORM = "application/x-www-form-urlencoded"
VIT = {"image_processor_type": "ViTImageProcessor", "size": 4}


def echo(declaration="float[n, 3, h, w]"):
    """A graph whose scores are its input."""
    return f"g ({declaration} x) => (float[n, k] y) {{ flat = Flatten(x) y = Cast<to = 1>(flat) }}"


def means(last="Identity"):
    return f"g (float[n, 3, 8, 8] x) => (float[n, 3, 1, 1] y) {{ m = GlobalAveragePool(x) y = {last}(m) }}"


def model(toml=PLAIN, graph=None, **json_files):
    files = {"emberlet.toml": f'task = "image-classification"\n{toml}', "model.onnx": graph or echo()}
    return files | {f"{name}.json": json.dumps(value) for name, value in json_files.items()}


def colours(last="Identity", synset="red\ngreen\nblue\n"):
    return model('[image]\nscale = "1/255"', means(last)) | {"synset.txt": synset}


def seen_by(client, file):
    """The graph's input, flat."""
    reply = client.post("/invocations", content=file)
    assert reply.status_code == 200, reply.text
    found = scores(reply.json())
    return np.array([found[f"LABEL_{index}"] for index in range(len(found))])


def planes(pixels):
    return np.asarray(pixels).transpose(2, 0, 1).ravel()


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (image_file(COLOUR, "JPEG", quality=100), (200, 100, 50)),
        (image_file(COLOUR, "WEBP", lossless=True), (200, 100, 50)),
        (image_file(COLOUR.convert("CMYK"), "JPEG", quality=100), (200, 100, 50)),
        (image_file(COLOUR.quantize()), (200, 100, 50)),
        (image_file(COLOUR.convert("RGBA")), (200, 100, 50)),
        (image_file(Image.new("RGBA", (9, 9), (200, 0, 0, 128))), (227, 127, 127)),
        (image_file(Image.new("LA", (9, 9), (0, 0))), (255, 255, 255)),
        (image_file(Image.new("P", (9, 9)), transparency=0), (255, 255, 255)),
        (image_file(Image.new("L", (9, 9), 77)), (77, 77, 77)),
        (image_file(Image.new("1", (1, 1), 1)), (255, 255, 255)),
        (image_file(np.full((9, 9), 77 * 257, np.uint16)), (77, 77, 77)),
        (image_file(np.full((9, 9), 77 * 257, ">u2"), "TIFF"), (77, 77, 77)),
    ],
    ids=lambda value: "" if type(value) is bytes else None,
)
def test_every_kind_of_image_is_seen_as_it_looks(client, file, colour):
    assert_allclose(seen_by(client(model()), file), np.repeat(colour, 24), atol=1)


def test_a_rotated_photo_is_turned_upright(client):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_allclose(seen_by(client(model()), image_file(np.rot90(NOISE), exif=exif)), planes(NOISE))


def test_scale_mean_and_std_apply_in_the_models_channel_order(client):
    toml = PLAIN.replace("scale = 1", 'scale = "1/255"\nmean = [0.1, 0.2, 0.3]\nstd = 0.5\nchannel_order = "bgr"')
    expected = (NOISE[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5
    assert_allclose(seen_by(client(model(toml)), image_file(NOISE)), planes(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("float[n, 4, 6, 3]", NOISE.ravel()),
        ("uint8[n, h, w, 3]", NOISE.ravel()),
        ("float16[2, c, h, w]", planes(NOISE)),
        ("float[1, 1, 4, 6]", np.ravel(Image.fromarray(NOISE).convert("L"))),
    ],
)
def test_the_graph_gives_the_layout_and_the_type(client, declaration, expected):
    assert_allclose(seen_by(client(model(graph=echo(declaration))), image_file(NOISE)), expected)


def test_resize_scales_the_shorter_side_before_the_crop(client):
    cropping = client(model(PLAIN.replace("[4, 6]", '4\nresize = 6\nresample = "bicubic"')))
    tall = Image.fromarray(np.random.default_rng(0).integers(0, 256, (36, 18, 3), np.uint8))
    expected = tall.resize((6, 12), Image.Resampling.BICUBIC).crop((1, 4, 5, 8))
    assert_allclose(seen_by(cropping, image_file(tall)), planes(expected))


def test_a_thin_strip_is_not_enlarged_whole(client):
    strip = np.zeros((1, 2_000_000), np.uint8)  # 1,000 pixels high, it would take terabytes
    strip[0, 999_990:1_000_010] = 90
    assert set(seen_by(client(model(PLAIN.replace("[4, 6]", "4\nresize = 1000"))), image_file(strip))) == {90}


def test_an_image_comes_as_a_body_an_upload_or_base64(client):
    def post(query="", **options):
        return served.post(f"/invocations{query}", **options).json()

    served, file, blue = client(colours()), image_file(COLOUR), image_file(Image.new("RGB", (5, 5), "blue"))
    text = b64encode(file).decode()
    answer = post(content=file, headers={"content-type": "image/png"})
    assert [each["label"] for each in answer] == ["red", "green", "blue"]
    assert_allclose(list(scores(answer).values()), softmax(np.array([200, 100, 50]) / 255), atol=1e-6)
    for kind in ("image/jpeg", "application/x-image", FORM, "text/plain"):
        assert post(content=file, headers={"content-type": kind}) == answer
        assert post(content=text, headers={"content-type": kind}) == answer
    assert post(files={"data": ("photo", file)}) == post(data={"inputs": text}) == answer
    assert post(json={"inputs": f"data:image/png;base64,{text}"}) == {"outputs": answer}
    assert post(json={"instances": [{"b64": text}]}) == {"predictions": [answer]}
    assert post("?top_k=1", content=file) == answer[:1]
    both = post(files=[("f", ("a.png", blue)), ("f", ("b.png", file))], data={"top_k": "1"})
    assert [[each["label"] for each in one] for one in both] == [["blue"], ["red"]]


def test_base64_survives_a_form_that_did_not_escape_it(client):
    text = b64encode(image_file(NOISE, "BMP")).decode()
    assert "+" in text
    reply = client(model()).post("/invocations", content=f"inputs={text}", headers={"content-type": FORM})
    assert sorted(scores(reply.json()).values()) == sorted(NOISE.flat)


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": b"\0not an image"}, 400, "expected an image (JPEG"),
        ({"content": image_file(NOISE)[:-40]}, 400, "damaged"),
        ({"content": image_file(np.ones((2, 2), np.float32), "TIFF")}, 400, "32-bit"),
        ({"json": {"inputs": "/etc/hostname.png"}}, 400, "never opened"),
        ({"json": [b64encode(image_file(NOISE)).decode(), [1, 2]]}, 400, "item 1: expected an image"),
        ({"files": {"a": image_file(NOISE), "b": image_file(NOISE)}}, 400, "one field name"),
        ({"data": {"top_k": "1"}}, 400, "needs a file"),
        ({"content": image_file(Image.new("1", (2000, 2000)))}, 413, "megapixels"),
        ({"content": "1,2", "headers": {"content-type": "text/csv"}}, 415, "image/jpeg"),
    ],
)
def test_a_bad_image_names_its_fault(client, request_, status, words):
    reply = client(colours(), max_image_megapixels=1).post("/invocations", **request_)
    assert reply.status_code == status
    assert words in reply.json()["message"]


def test_a_graph_that_ends_in_softmax_gets_no_second_one(client):
    answer = client(colours("Softmax<axis = 1>")).post("/invocations", content=image_file(COLOUR)).json()
    assert_allclose(list(scores(answer).values()), softmax(np.array([200, 100, 50]) / 255), atol=1e-6)


@pytest.mark.parametrize(
    "synset", [b"\xef\xbb\xbfn1 r\xc3\xb6d, red \r\ng\r\nb\r\n\r\n", "n1 röd, red\rg\rb".encode("utf-16")]
)
def test_labels_are_read_however_they_were_saved(client, synset):
    answer = client(colours(synset=synset)).post("/invocations", content=image_file(COLOUR)).json()
    assert list(scores(answer)) == ["n1 röd, red", "g", "b"]


def test_the_example_works_and_gives_five_labels(client):
    served = client(model("", preprocessor_config=VIT))
    assert len(served.post("/invocations", content=ImagePreprocessor.example).json()["outputs"]) == 5


def test_the_config_beats_the_publishers_files(client):
    expected = (NOISE - 0.5) / 0.5  # the config's size and scale, and the processor's mean and std
    assert_allclose(seen_by(client(model(preprocessor_config=VIT)), image_file(NOISE)), planes(expected))


def test_the_config_can_stand_in_for_a_processor_that_is_not_built_in(client):
    served = client(model(preprocessor_config={"image_processor_type": "LevitImageProcessor"}))
    assert_allclose(seen_by(served, image_file(NOISE)), planes(NOISE))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (model(""), "gives the size or scale"),
        (model("[image]\nmean = 0.5", means()), "gives the scale"),
        (model("[image]\nscale = 255"), "scale must be"),
        (model("[image]\nsize = [1, 2, 3]"), "size must be"),
        (model("[image]\nstd = [1, 0, 1]"), "std must be"),
        (model('[image]\nscale = "1/255"\nmean = [123, 117, 104]', means()), "no pixel is above 1"),
        (model("[image]\nscale = 1\nresize = 4", means()), "too small to crop"),
        (model('[image]\nscale = "1/255"', echo("uint8[n, 4, 4, 3]")), "is uint8"),
        (model(graph=echo("float[n, 64]")), "four axes"),
        (model(graph=echo("float[n, 4, 4, 6]")), "does not fit RGB"),
        (model("", means(), preprocessor_config=VIT), "set size under"),
        (model("", preprocessor_config={"image_processor_type": "LevitImageProcessor"}), "Levit.* not built in"),
        (model("", preprocessor_config=VIT | {"size": {"longest_edge": 9}}), "longest_edge.* not built in"),
        (model("", preprocessor_config=VIT | {"image_std": "x"}), "preprocessor_config.json .* std must be"),
        (model("[image]\nsize = 8", preprocessor_config={"image_processor_type": "BitImageProcessor"}), "set resize"),
        (model("", config={"pretrained_cfg": {"input_size": [3, 4, 4], "crop_mode": "border"}}), "'border'"),
        (model("", config={"pretrained_cfg": {"input_size": [3, 4, 4]}}), "lacks 'mean'"),
        (colours("Sigmoid"), "may or may not be probabilities"),
        (colours(synset="red\n\nblue"), "line 2 is blank"),
        (colours(synset="name\nred\ngreen\nblue"), "4 labels, but the model gives 3"),
        (colours(synset=b"r\xf6d\ng\nb"), "line 1 is not valid UTF-8"),
    ],
)
def test_a_model_that_would_need_a_guess_does_not_load(client, files, words):
    with pytest.raises(ModelError, match=words):
        client(files)


def photo(size, **options):
    """Smooth waves, with a finer grain that no model sees."""
    y, x = np.indices(size[::-1])
    waves = np.stack([np.sin(x / 90), np.cos(y / 70), np.sin((x + y) / 150)], axis=-1)
    return image_file((128 + 100 * waves + x[..., np.newaxis] % 2 * 9).astype(np.uint8), "JPEG", **options)


@pytest.mark.parametrize("orientation", [1, 6])
def test_reduced_decoding_gives_nearly_the_same_crop_and_is_off_by_default(client, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    large, small = photo((1203, 805), exif=exif), photo((60, 41), exif=exif)
    toml = PLAIN.replace("size = [4, 6]", "size = 14\nresize = 16\nKEY")
    full, reduced = (client(model(toml.replace("KEY", key))) for key in ("", "reduced_decoding = true"))
    assert 0 < abs(seen_by(full, large) - seen_by(reduced, large)).max() <= 4
    assert (seen_by(full, small) == seen_by(reduced, small)).all()


@pytest.mark.slow
def test_check_suggests_reduced_decoding_and_pack_reports_its_error(folder, tmp_path):
    (sample := tmp_path / "photo.jpg").write_bytes(photo((4000, 3000)))

    def codes(source):
        report = json.loads(emberlet("check", source, "--sample", sample, "--target", "fargate", "--json").stdout)
        return [finding["code"] for finding in report["findings"]]

    assert "slow-decoding" in codes(folder(model()))
    source = folder(model(PLAIN.replace("scale = 1", 'scale = "1/255"\nreduced_decoding = true')))
    assert "slow-decoding" not in codes(source)
    report = json.loads(emberlet("pack", source, "--sample", sample, "-o", tmp_path / "m.mar", "--json").stdout)
    assert 0 < report["reduced_decoding_error"] < 0.02
