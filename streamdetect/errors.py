"""The one error that users see, as an HTTP reply, a line on the terminal or an exception."""


class InputError(ValueError):
    """Something that the caller asked for cannot be done, and nothing was changed.

    `message` stands alone: it names the record, the field and the cause. `record` counts from 0 within the
    request or table. `status` is the HTTP status that fits.
    """

    def __init__(
        self,
        message: str,
        code: str = "invalid_input",
        *,
        record: int | None = None,
        field: str | None = None,
        status: int = 422,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.record = record
        self.field = field
        self.status = status
