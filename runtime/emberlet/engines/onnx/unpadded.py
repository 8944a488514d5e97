"""A text model's second graph, which `pack` writes: it shares the weights, and on a CPU it skips the padding."""

import zlib
from pathlib import Path

from emberlet.engines.onnx.file import data_files

SOURCE_KEY = "emberlet.unpadded_from"  # in its metadata
TOKENS_READ = "emberlet.tokens_read"  # an optional input: only so many leading tokens of each text get an output


def unpadded_path(file: Path) -> Path:
    return file.with_name(f"{file.name}.unpadded")


def source_mark(file: Path) -> str:
    """Ties the second graph to the first, so that it is not used once that has been replaced."""
    content = file.read_bytes()
    return f"{len(content)}-{zlib.crc32(content):08x}"


def side_files(file: Path) -> list[Path]:
    return [*data_files(file), *filter(Path.is_file, [unpadded_path(file)])]
