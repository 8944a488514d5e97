"""Where a project registers conversions of its own. They come before the built-in ones."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from emberlet.handlers.native.binding import resolve_hint

__all__ = ["Converter"]


class Converter:
    for_values: ClassVar[dict[tuple[Any, Any], Callable[[Any], Any]]] = {}  # by the value's type and the hint
    for_files: ClassVar[dict[tuple[str, Any], Callable[[str, bytes], Any]]] = {}  # by extension, or *, and hint

    @staticmethod
    def add_convert(function: Callable[[Any], Any], in_type: Any = None, out_type: Any = None) -> None:
        signature = inspect.signature(function)
        in_type = in_type or resolve_hint(function, next(iter(signature.parameters.values())).annotation)
        Converter.for_values[in_type, out_type or resolve_hint(function, signature.return_annotation)] = function

    @staticmethod
    def add_convert_file(extensions: str, function: Callable[[str, bytes], Any], output_type: Any = None) -> None:
        hint = output_type or resolve_hint(function, inspect.signature(function).return_annotation)
        Converter.for_files |= {(extension.strip().lower(), hint): function for extension in extensions.split(",")}
