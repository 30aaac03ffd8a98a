"""Every error that Signoff raises on purpose."""


class SignoffError(RuntimeError):
    """Its message is written for users. The LangGraph server passes a RuntimeError's message on."""

    status = 500


class SetupError(SignoffError):
    """A setting, the policy, a tool module or the database's version stops start-up."""


class Unauthenticated(SignoffError):
    status = 401


class Forbidden(SignoffError):
    status = 403


class NotFound(SignoffError):
    status = 404


class Conflict(SignoffError):
    """The answer is well formed, but what it answers has moved on."""

    status = 409


class TooLarge(SignoffError):
    status = 413


class Invalid(SignoffError):
    """Malformed input. `fields` maps each argument at fault to what is wrong with it."""

    status = 422

    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


class Unavailable(SignoffError):
    """The database cannot be reached. Trying again later is safe."""

    status = 503


class OutcomeUnknown(SignoffError):
    """Raise this from a tool that cannot tell whether its effect happened. A person then settles it."""
