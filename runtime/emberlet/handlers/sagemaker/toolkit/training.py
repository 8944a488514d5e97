"""A name from AWS's training libraries. It can be imported and passed around, and fails where it is really used."""

from typing import NoReturn

from emberlet.core.errors import ModelError

_ENVIRONMENTS = ("Environment", "TrainingEnv", "training_env")  # scripts make these at import, for argparse's defaults


class TrainingOnly:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name

    def __getattr__(self, name: str) -> "TrainingOnly":
        if name.startswith("__"):
            raise AttributeError(name)
        return TrainingOnly(f"{self._name}.{name}")

    def __getitem__(self, key: object) -> "TrainingOnly":
        return TrainingOnly(f"{self._name}[{key!r}]")

    def __call__(self, *values: object, **named: object) -> "TrainingOnly":
        if self._name.rpartition(".")[2] not in _ENVIRONMENTS:
            self._refuse()
        return TrainingOnly(f"{self._name}()")

    def _refuse(self, *_: object) -> NoReturn:
        raise ModelError(
            f"the script uses {self._name}, which Emberlet lets it import but does not have. "
            'If it is for training, move that use under `if __name__ == "__main__":`'
        )

    # Python's own answers to these would be wrong ones.
    __bool__ = __eq__ = __hash__ = __iter__ = __str__ = __fspath__ = __mro_entries__ = _refuse
