"""Errors that a user can fix. Commands print them without a traceback."""

import numbers


class JaxincError(Exception):
    """Base class. The message names the cause and the fix."""


class InputError(JaxincError, ValueError):
    """A setting, an image or a data set is invalid."""


class CheckpointError(JaxincError):
    """A checkpoint is missing, damaged, or belongs to another model."""


class UnregisteredNameError(InputError):
    """No learner, readout, recipe or backbone is registered as `name`."""

    def __init__(self, message: str, category: str, name: str) -> None:
        super().__init__(message)
        self.category, self.name = category, name


def require_at_least(name: str, value: float | None, minimum: float) -> None:
    """Raise `InputError` if the argument `name` is NaN or below `minimum`. None is accepted."""
    if value is not None and not value >= minimum:
        raise InputError(f"{name} must be at least {minimum}; got {value}.")


def require_integer(name: str, value: int, minimum: int) -> None:
    """Raise `InputError` unless the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, numbers.Integral) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
