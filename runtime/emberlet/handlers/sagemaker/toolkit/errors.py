"""The errors by which a script chooses its reply. As with any EmberletError, the caller sees the message."""

from emberlet.core.errors import EmberletError, brief


class UnsupportedFormatError(EmberletError):
    status = 415

    def __init__(self, content_type: object, **_: object) -> None:
        super().__init__(f"the script does not support the type {brief(content_type)}")
        self.content_type = content_type


class BaseInferenceToolkitError(EmberletError):
    def __init__(self, status_code: int, message: str, phrase: str) -> None:
        super().__init__(message)
        self.status_code, self.message, self.phrase = status_code, message, phrase
        self.status = int(status_code) if status_code in range(400, 600) else 500


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        message = message or "Invalid Request"
        super().__init__(status_code, message, phrase or message)
