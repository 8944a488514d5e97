"""A model's samples as requests."""

from emberlet.codecs import media_type_of_file
from emberlet.core.errors import ModelError
from emberlet.core.messages import Request
from emberlet.model.config import Sample


def sample_request(sample: Sample) -> Request:
    try:
        body = sample.input.read_bytes()
    except OSError as error:
        raise ModelError(f"the sample {sample.input} cannot be read: {error.strerror}") from None
    content_type = sample.content_type or media_type_of_file(sample.input.name)
    return Request(body, {"content-type": content_type} if content_type else {})
