"""Conditions on points, written once for both of Qdrant's client libraries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class In:
    key: str
    values: Sequence[str]


@dataclass(frozen=True)
class Between:
    """Inclusive. A point without the field does not match."""

    key: str
    low: int | None = None
    high: int | None = None


@dataclass(frozen=True)
class HasId:
    ids: Sequence[str]


@dataclass(frozen=True)
class AllOf:
    conditions: Sequence["Condition"]


@dataclass(frozen=True)
class AnyOf:
    conditions: Sequence["Condition"]


Condition = In | Between | HasId | AllOf | AnyOf


def translate(condition: Condition | None, library: Any, range_type: Any, has_id: Any) -> Any:
    """The condition as a Filter of `library`; the last two are spelt differently in each."""

    def build(part: Condition) -> Any:
        match part:
            case In(key, [value]):
                return library.FieldCondition(key=key, match=library.MatchValue(value=value))
            case In(key, values):
                return library.FieldCondition(key=key, match=library.MatchAny(any=list(values)))
            case Between(key, low, high):
                return library.FieldCondition(key=key, range=range_type(gte=low, lte=high))
            case HasId(ids):
                return has_id(ids)
            case AllOf(parts):
                return library.Filter(must=[build(each) for each in parts])
            case AnyOf(parts):
                return library.Filter(should=[build(each) for each in parts])

    if condition is None:
        return None
    return build(condition if isinstance(condition, AllOf | AnyOf) else AllOf([condition]))
