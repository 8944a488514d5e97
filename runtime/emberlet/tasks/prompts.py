"""What sentence-transformers puts before a text."""

from emberlet.core.errors import InputError, ModelError, unknown_name
from emberlet.model.folder import ModelFolder
from emberlet.model.side_files import SideFile


class Prompts:
    def __init__(self, model: ModelFolder) -> None:
        file = SideFile(model, "config_sentence_transformers.json")
        named = file.get("prompts", dict) or {}
        self._by_name: dict[str, str] = {name: text for name, text in named.items() if type(text) is str}
        if (name := file.get("default_prompt_name", str)) and name not in self._by_name:
            raise ModelError(f"{file.name} names the default prompt {name!r}, but does not hold it")
        self._default = self._by_name[name] if name else ""
        self.are_pooled = SideFile(model, "1_Pooling/config.json").get("include_prompt", bool) is not False

    def get(self, name: str | None) -> str:
        if name is not None and name not in self._by_name:
            raise InputError(unknown_name("prompt", name, self._by_name))
        return self._default if name is None else self._by_name[name]
