"""What one call may make of its body. Each limit is for all of its values together, since a body can hold many."""

from emberlet.codecs.literal import LONGEST_LITERAL
from emberlet.core.errors import RequestTooLarge
from emberlet.settings import Settings

_MAX_ROWS_WITHOUT_DATA = 1_000_000
_MAX_LITERAL_CHARACTERS = 5 * LONGEST_LITERAL


class Allowance:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.renew()

    def renew(self) -> None:
        self._pixels = self._bytes = self._rows = self._characters = 0

    def take_pixels(self, count: int) -> None:
        self._pixels += count
        if self._pixels > (limit := self.settings.max_image_megapixels) * 1e6:
            raise RequestTooLarge(f"the images exceed {limit:g} megapixels in all (--max-image-megapixels)")

    def take_decompressed(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self.settings.max_request_bytes:
            limit = self.settings.max_request_mb
            raise RequestTooLarge(f"the call decompresses to more than {limit:g} MiB (--max-request-mb)")

    def take_rows(self, count: int) -> None:
        """Rows that no byte of the body pays for. They cost nothing in an array, and a list each once it is read."""
        self._rows += count
        if self._rows > _MAX_ROWS_WITHOUT_DATA:
            raise RequestTooLarge(f"the arrays' shapes declare over {_MAX_ROWS_WITHOUT_DATA:,} rows beyond their data")

    def take_literal(self, characters: int) -> None:
        self._characters += characters
        if self._characters > _MAX_LITERAL_CHARACTERS:
            raise RequestTooLarge(f"the Python literals exceed {_MAX_LITERAL_CHARACTERS:,} characters: send JSON")
