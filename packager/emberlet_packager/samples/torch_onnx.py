"""torch's ONNX exporter, as the tools use it. It is imported only in a Python that has torch."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

_OPSET = 18


def write_graph(
    network: Any, example: tuple[Any, ...], file: Path, metadata: Mapping[str, str], **options: Any
) -> None:
    """Its weights go to FILE.data."""
    program = torch.onnx.export(network, example, opset_version=_OPSET, dynamo=True, verbose=False, **options)
    ClearMetadataAndDocStringPass()(program.model)  # each node has a stack trace, with this machine's paths
    program.model.metadata_props.update(metadata)
    program.save(file, external_data=True)


@contextmanager
def quietly() -> Iterator[None]:
    """The libraries talk a great deal."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def cause_of(error: BaseException) -> str:
    while error.__cause__:  # torch wraps it in pages of advice
        error = error.__cause__
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:300]
