"""Checks values against the annotations of a dataclass's fields."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

# A number of layers, fields or pixels in an architecture. Larger ones would take minutes to trace.
Count = Annotated[int, msgspec.Meta(ge=1, le=512)]
Natural = Annotated[int, msgspec.Meta(ge=0)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]


def choices(annotation: Any) -> tuple[str, ...]:
    """The values of a `Literal`, also within a union."""
    if typing.get_origin(annotation) is Literal:
        return typing.get_args(annotation)
    return tuple(value for part in typing.get_args(annotation) for value in choices(part))


def typed(name: str, value: Any, annotation: Any) -> Any:
    """The value as its annotation has it, such as a tuple for a list. Refuses any other type."""
    try:
        return msgspec.convert(value.tolist() if hasattr(value, "tolist") else value, annotation)
    except msgspec.ValidationError as error:
        if allowed := choices(annotation):
            raise ValueError(
                f"Expected {name} among {', '.join(allowed)}, got {value!r}."
            ) from None
        raise ValueError(f"Cannot use {value!r} as {name}: {error}.") from None


def annotations(kind: type) -> Mapping[str, Any]:
    """The annotation of each field of a dataclass."""
    return {field.name: field.type for field in dataclasses.fields(kind)}
