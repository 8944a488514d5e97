"""Properties of each codec. Where the standard library has the format, it is the judge."""

import csv
import gzip
import io
import json
import re
import zlib
from base64 import b64encode
from contextlib import suppress
from urllib.parse import parse_qsl, quote_from_bytes, unquote_to_bytes

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.codecs.events import encode_event
from emberlet.codecs.image import as_seen, decode_image, encode_image
from emberlet.codecs.media import negotiate, parse_media_type
from emberlet.codecs.numbers import parse_number
from emberlet.core.errors import EmberletError, InputError, NotAcceptable, RequestTooLarge
from emberlet.handlers.arrays import BadValue, to_array
from emberlet.settings import MEBIBYTE, Settings
from support.tasks import image_file

NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
TRICKY = st.text('[]{}"\\,;=&%+ \t\né\U0001f600a1', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
    max_leaves=8,
)
FIELDS = st.lists(st.tuples(st.text("ab é;=&", min_size=1, max_size=4), st.binary(max_size=12)), min_size=1, max_size=4)


def decode(data, content_type, encoding="", **settings):
    return Body(data, content_type, Settings(**settings), encoding).decode()


def encode(value, content_type):
    return codecs.codec(content_type).encode(value)


def depth(value):
    inner = value.values() if type(value) is dict else value
    return 1 + max(map(depth, inner), default=0) if type(value) in (dict, list) else 0


def grouped(pairs):
    return {name: [value for other, value in pairs if other == name] for name, _ in pairs}


@given(VALUES)
def test_json_agrees_with_the_standard_library(value):
    assert decode(json.dumps(value).encode(), codecs.JSON) == json.loads(encode(value, codecs.JSON)) == value


@pytest.mark.parametrize("media_type", [codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK])
@given(st.lists(VALUES, min_size=1, max_size=3), st.integers(1, 3))
def test_values_come_back_unless_they_nest_past_the_limit(media_type, values, limit):
    if depth(values) - (media_type == codecs.JSON_LINES) > limit:
        with pytest.raises(InputError, match="--max-nesting-levels"):
            decode(encode(values, media_type), media_type, max_nesting_levels=limit)
    else:
        assert decode(encode(values, media_type), media_type, max_nesting_levels=limit) == values


@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_csv_gives_the_numbers_that_were_written(rows, delimiter, quoted):
    # Between semicolons, 1.234 could be thousands, and is rightly refused.
    cells = [[f"{number:.17e}" if type(number) is float else number for number in row] for row in rows]
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL * quoted).writerows(cells)
    for data in (text.getvalue().encode("utf-8-sig"), encode(list(map(list, rows)), codecs.CSV)):
        table = decode(data, codecs.CSV).table(2)
        assert list(zip(table.numbers(0), table.numbers(1), strict=True)) == rows


@given(st.lists(st.lists(st.text(max_size=4) | TRICKY, min_size=2, max_size=2), min_size=1, max_size=3))
def test_text_in_a_csv_reply_keeps_to_its_cell_and_its_line(rows):
    if any(re.search("[\r\n]", cell) for row in rows for cell in row):
        with pytest.raises(NotAcceptable):
            encode(rows, codecs.CSV)
    else:
        written = csv.reader(encode(rows, codecs.CSV).decode().split("\n")[:-1])
        for row, cells in zip(rows, written, strict=True):
            for text, cell in zip(row, cells, strict=True):
                assert cell == text or (cell == f"'{text}" and not text[0].isalnum())


@given(
    arrays.arrays(st.sampled_from(["?", "u1", ">i4", "<f2", ">f8", "S3"]), arrays.array_shapes(min_dims=0, max_side=3)),
    st.booleans(),
    st.integers(1, 9),
)
def test_npy_comes_back_only_with_exactly_its_bytes(array, transposed, change):
    array = array.T if transposed else array
    data = encode(array, codecs.NPY)
    np.testing.assert_array_equal(decode(data, codecs.NPY), array)
    for wrong in (data[:-change], data + bytes(change)):
        with pytest.raises(InputError, match="invalid NPY"):
            decode(wrong, codecs.NPY)


@given(FIELDS)
def test_forms_and_multipart_keep_every_byte(pairs):
    text = "&".join(f"{quote_from_bytes(name.encode())}={quote_from_bytes(data)}" for name, data in pairs)
    upload = httpx.Request("POST", "/", files=pairs)
    assert len(parse_qsl(text, keep_blank_values=True)) == len(pairs)
    for form in (decode(text.encode(), codecs.FORM), decode(upload.read(), upload.headers["content-type"])):
        assert {name: [field.data for field in fields] for name, fields in form.items()} == grouped(pairs)


@pytest.mark.parametrize("lead", range(3))
def test_a_long_field_is_unescaped_as_a_short_one_is(lead):
    value = b"x" * lead + b"%C3%A9%%4" * 20_000
    assert decode(b"a=" + value, codecs.FORM)["a"][0].data == unquote_to_bytes(value)


@given(st.text(), st.sampled_from(["UTF8", "utf-16", "UTF-16BE", "gb18030", "iso-8859-15", "windows-1252", "koi8-u"]))
def test_text_in_the_charset_that_it_names(text, charset):
    data = f"a{text}".encode(charset, "ignore")
    assert decode(data, f'text/plain; charset="{charset}"') == data.decode(charset)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_beats_the_charset(encoding):
    data = "\ufeff上\né".encode(encoding)
    assert decode(data, "text/plain; charset=latin1") == "上\né"
    with pytest.raises(InputError, match="line 2 is not valid UTF-"):
        decode(data + b"\xff", "text/plain")


@given(st.lists(st.tuples(st.binary(max_size=9), st.integers(0, 9000)), min_size=1, max_size=3), st.integers(-1, 1))
def test_compressed_bytes_come_back_up_to_exactly_the_limit(runs, spare):
    parts = [b"." + data * count for data, count in runs]
    plain = b"".join(parts)
    joined = b"".join(gzip.compress(part, len(part) % 2) for part in parts) + bytes(3)
    for data, encoding in ((joined, "gzip"), (zlib.compress(plain), "deflate")):
        limit = (len(plain) + spare) / MEBIBYTE
        if spare < 0:
            with pytest.raises(RequestTooLarge):
                decode(data, codecs.BYTES, encoding, max_request_mb=limit)
        else:
            assert encode(decode(data, codecs.BYTES, encoding, max_request_mb=limit), codecs.BYTES) == plain
        with pytest.raises(InputError, match="ends early"):
            decode(data[:-4], codecs.BYTES, encoding)


@given(st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"event: x", b" ", b"a"])).map(b"".join))
def test_an_event_is_one_event_whatever_it_holds(data):
    *lines, blank = encode_event(data).splitlines()
    assert (blank, {line[:6] for line in lines}) == (b"", {b"data: "})
    assert b"\n".join(line[6:] for line in lines) == re.sub(rb"\r\n?", b"\n", data)


@given(arrays.arrays("u1", st.tuples(st.integers(1, 4), st.integers(1, 4), st.just(3))))
def test_a_picture_comes_back_from_its_file_or_its_base64(pixels):
    file = encode_image(Image.fromarray(pixels), "image/png")
    for sent in (file, f"data:image/png;base64,{b64encode(file).decode()}"):
        np.testing.assert_array_equal(decode_image(sent, Settings()), pixels)


@given(st.sampled_from(["PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF"]), st.integers(0, 200), st.binary(max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_picture_is_read_or_refused(kind, place, damage):
    file = bytearray(image_file(Image.new("RGB", (3, 2)), kind))
    file[place : place + len(damage)] = damage
    with suppress(InputError, RequestTooLarge):
        assert as_seen(decode_image(bytes(file), Settings(max_image_megapixels=1)), "RGB").mode == "RGB"


@given(st.dictionaries(st.text("ab-", min_size=1, max_size=3), st.text('a ;,="\\', max_size=5), max_size=3))
def test_a_media_types_quoted_parameters(parameters):
    quoted = {name: re.sub(r'["\\]', r"\\\g<0>", value) for name, value in parameters.items()}
    text = "Text/CSV" + "".join(f' ; {name.upper()}="{value}"' for name, value in quoted.items())
    assert parse_media_type(text) == ("text/csv", parameters)


@given(st.lists(st.sampled_from(["text/csv", "*/*", "text/*", "Application/JSON", *',;"\r\n', "q=", "0", "nan"])))
def test_nothing_of_accept_reaches_the_reply_but_an_offer(words):
    with suppress(NotAcceptable):
        assert negotiate("".join(words), (codecs.JSON, codecs.CSV)) in (codecs.JSON, codecs.CSV)


@given(st.text("0123456789.e+-", max_size=6))
def test_numbers_are_those_that_python_reads(text):
    try:
        expected = float(text)
    except ValueError:
        expected = np.inf
    if np.isfinite(expected):
        assert parse_number(text) == expected
    else:
        with pytest.raises(ValueError, match=r"not a number|out of range"):
            parse_number(text)


@given(st.lists(NUMBERS | st.integers() | st.integers(0, 1), max_size=3), st.sampled_from(["?", "i1", "i8", "u8"]))
def test_whole_numbers_are_exact_or_refused(values, dtype):
    with suppress(BadValue):
        assert to_array(values, np.dtype(dtype).name).tolist() == values


@given(st.sampled_from([codecs.JSON, codecs.JSON_LINES, codecs.MSGPACK, codecs.TEXT, codecs.FORM, ""]), st.binary())
def test_any_bytes_are_refused_as_the_callers_fault_or_read(media_type, data):
    try:
        decode(data, media_type)
    except EmberletError as error:
        assert 400 <= error.status < 500  # noqa: PT017
