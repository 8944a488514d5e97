"""The names that a CSV sample's header gives to a model's columns."""

from contextlib import suppress

from emberlet import codecs
from emberlet.codecs.body import Body
from emberlet.core.errors import EmberletError
from emberlet.model.config import Config
from emberlet.settings import Settings


def sample_header(config: Config, settings: Settings, width: int | None = None) -> tuple[str, ...]:
    """Empty if no sample has one. A sample that cannot be read is reported when it is run."""
    for sample in config.samples:
        media_type = sample.content_type or codecs.media_type_of_file(sample.input.name) or ""
        if codecs.format_of(media_type.partition(";")[0].strip().lower()) == codecs.CSV:
            from emberlet.codecs.header import Header

            with suppress(OSError, EmberletError):
                text = Body(sample.input.read_bytes(), media_type, settings).decode()
                text.part = None  # in batch transform too, a sample is a whole file
                if names := text.table(width, header=Header(gives_order=True), allow_missing=True).names:
                    return tuple(names)
    return ()
