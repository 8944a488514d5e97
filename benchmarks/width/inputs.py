"""What the requests hold. A seed draws all of it, so a run with a new seed has inputs that nobody has tuned to."""

import re
from functools import cached_property
from io import BytesIO
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from PIL import Image

NAMES = [f"measure_{number}" for number in range(20)]
CATEGORIES = ["small", "medium", "large", "large, boxed", "made to measure"]
TOWNS = ["Oslo", "São Paulo", "Washington, D.C.", "Kraków", "Leeds", "東京"]
PROSE = re.findall(r"[A-Za-z][a-z]*[,.]?(?= )", " ".join(topics.values()))  # Python's own manual


class Inputs:
    """Small is one row, twelve words or one photo. Large is 10,000 rows, 10,000 words or ten photos."""

    def __init__(self, seed: int, *, large: bool) -> None:
        self.count = 10_000 if large else 1
        self._chance = np.random.default_rng(seed)

    @cached_property
    def matrix(self) -> np.ndarray:
        """Its columns differ in scale and in digits."""
        values = self._chance.normal(size=(len(NAMES), self.count))
        return np.array([(10.0 ** (n % 4) * column).round(1 + n % 5) for n, column in enumerate(values)]).T.copy()

    @cached_property
    def rows(self) -> list[list[float]]:
        return self.matrix.tolist()

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(NAMES, row, strict=True)) for row in self.rows]

    @cached_property
    def mixed(self) -> list[dict[str, Any]]:
        """The same, but the last four columns are categories and the first has gaps."""
        kinds, gaps = self._chance.choice(CATEGORIES, (self.count, 4)).tolist(), self._chance.random(self.count) < 0.05
        return [
            record | dict(zip(NAMES[-4:], chosen, strict=True)) | ({NAMES[0]: None} if is_gap else {})
            for record, chosen, is_gap in zip(self.records, kinds, gaps, strict=True)
        ]

    @cached_property
    def text(self) -> str:
        count = max(12, self.count)
        words = PROSE[self._chance.integers(len(PROSE) - count) :][:count]
        for place in self._chance.choice(count, count // 50):
            words[place] = str(self._chance.choice(TOWNS))
        return " ".join(words)

    @cached_property
    def passages(self) -> list[str]:
        """The text, cut at random into parts of about 50 words."""
        words = self.text.split()
        cuts = sorted(self._chance.choice(range(1, len(words)), len(words) // 50, replace=False))
        return [" ".join(part) for part in np.split(np.array(words), cuts)]

    @cached_property
    def photos(self) -> list[bytes]:
        files = [BytesIO() for _ in range(max(1, self.count // 1000))]
        for file in files:
            blotches = Image.fromarray(self._chance.integers(256, size=(48, 64, 3), dtype=np.uint8))
            blotches.resize((640, 480), Image.Resampling.BICUBIC).save(file, "JPEG", quality=85)
        return [file.getvalue() for file in files]
