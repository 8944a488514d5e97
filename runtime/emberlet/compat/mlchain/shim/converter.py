"""Where a project registers conversions of its own, and converts values as a call's arguments are."""

import inspect
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from emberlet.codecs.form import Field
from emberlet.compat.mlchain.handler.conversion import Conversion, for_files, for_values
from emberlet.compat.mlchain.handler.images import Images
from emberlet.compat.mlchain.handler.serializers import PROJECT_LIMITS
from emberlet.compat.mlchain.shim.config import keeps_alpha
from emberlet.compat.mlchain.shim.exceptions import MLChainAssertionError
from emberlet.core.errors import InputError
from emberlet.handlers.native.binding import resolve_hint
from emberlet.model.config import Config

__all__ = ["AsyncConverter", "Converter"]


class Converter:
    def __init__(
        self,
        file_storage_type: type | None = None,
        get_file_name: Callable[[Any], str] | None = None,
        get_data: Callable[[Any], bytes] | None = None,
    ) -> None:
        self._file_type, self._name_of, self._data_of = file_storage_type, get_file_name, get_data

    @staticmethod
    def add_convert(function: Callable[[Any], Any], in_type: Any = None, out_type: Any = None) -> None:
        signature = inspect.signature(function)
        in_type = in_type or resolve_hint(function, next(iter(signature.parameters.values())).annotation)
        for_values[in_type, out_type or resolve_hint(function, signature.return_annotation)] = function

    @staticmethod
    def add_convert_file(extensions: str, function: Callable[[str, bytes], Any], output_type: Any = None) -> None:
        hint = output_type or resolve_hint(function, inspect.signature(function).return_annotation)
        for_files.update({(extension.strip().lower(), hint): function for extension in extensions.split(",")})

    def convert(self, value: Any, out_type: Any) -> Any:
        if out_type is inspect.Parameter.empty:
            return value
        if type(value) is self._file_type and self._name_of and self._data_of:
            return self.convert_file(self._name_of(value), self._data_of(value), out_type)
        hint = reduce(or_, out_type) if isinstance(out_type, tuple | list) else out_type
        try:
            return Conversion(Images(PROJECT_LIMITS, keep_alpha=keeps_alpha()), Config()).convert(value, hint)
        except InputError as error:
            raise MLChainAssertionError(str(error)) from None

    def convert_file(self, file_name: str, data: bytes, out_type: Any) -> Any:
        return Converter.convert(self, Field(data, filename=file_name), out_type)


class AsyncConverter(Converter):
    async def convert(self, value: Any, out_type: Any) -> Any:
        async def finished(result: Any) -> Any:
            """A `from_json` may be a coroutine."""
            if type(result) is list:
                return [await finished(item) for item in result]
            return await result if inspect.isawaitable(result) else result

        return await finished(super().convert(value, out_type))
