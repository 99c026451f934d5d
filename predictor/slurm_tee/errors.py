"""The one kind of error that stee shows without a traceback."""


class UserError(Exception):
    """A mistake in input or set-up. The text names what failed, why, and what to do."""
