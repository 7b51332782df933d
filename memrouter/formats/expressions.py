"""JMESPath expressions that are checked when they are written, not at the first record."""

from collections.abc import Collection, Iterator
from typing import Any

import jmespath
from jmespath import Options
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature
from jmespath.visitor import TreeInterpreter
from pydantic_core import from_json

from memrouter.errors import BadRecord
from memrouter.formats.slack import plain_text
from memrouter.messages import JsonObject

# In these only the first child reads the record; the others read what that one gave.
_CHAINS = {
    "filter_projection",
    "index_expression",
    "pipe",
    "projection",
    "subexpression",
    "value_projection",
}


class _Functions(Functions):
    @signature({"types": ["string", "null"]})
    def _func_parse_json(self, text: str | None) -> Any:
        return from_json(text, allow_inf_nan=False) if text else None

    @signature({"types": ["string", "null"]})
    def _func_slack_text(self, text: str | None) -> str | None:
        return text and plain_text(text, {})


# `search` would build one of these for every call.
_INTERPRETER = TreeInterpreter(Options(custom_functions=_Functions()))


def _nodes(node: Any, on_record: bool = True) -> Iterator[tuple[JsonObject, bool]]:
    """Every node, and whether it is applied to the record itself."""
    yield node, on_record
    for number, child in enumerate(node["children"]):
        if isinstance(child, dict):  # A slice's children are numbers.
            moved = node["type"] == "expref" or (number > 0 and node["type"] in _CHAINS)
            yield from _nodes(child, on_record and not moved)


def _is_negation(node: JsonObject) -> bool:
    return bool(node["type"] == "not_expression")


class Expression:
    def __init__(self, name: str, source: str, known: Collection[str]) -> None:
        """Raises ValueError. `known` holds the names that an expression may start from."""
        self.name = name
        try:
            self._tree: Any = jmespath.compile(source).parsed
        except JMESPathError:
            raise ValueError(f"{name}: {source!r} is not JMESPath") from None
        self.reads: set[str] = set()
        for node, on_record in _nodes(self._tree):
            if node["type"] == "function_expression":
                self._check_call(node["value"], len(node["children"]))
            elif node["type"] in _CHAINS - {"pipe"} and _is_negation(node["children"][0]):
                raise ValueError(f"{name}: !a.b means (!a).b, which is always null; write !(a.b)")
            elif node["type"] == "field" and on_record:
                if node["value"] not in known:
                    raise ValueError(
                        f"{name}: {node['value']} is unknown; start from one of "
                        f"{', '.join(known)}, or write a constant as '{node['value']}'"
                    )
                self.reads.add(node["value"])
            elif node["type"] == "current" and on_record:
                self.reads.update(known)

    def _check_call(self, function: str, given: int) -> None:
        entry = _Functions.FUNCTION_TABLE.get(function)
        if entry is None:
            raise ValueError(f"{self.name}: there is no function {function}()")
        wanted = entry["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ValueError(f"{self.name}: {function}() takes {len(wanted)} argument(s)")

    def value(self, record: JsonObject) -> Any:
        try:
            return _INTERPRETER.visit(self._tree, record)
        except (TypeError, ValueError, OverflowError):
            # The library's own message quotes the value, which may be chat text.
            raise BadRecord(f"{self.name}: the expression met a value it cannot take") from None

    def holds(self, record: JsonObject) -> bool:
        value = self.value(record)
        # In JMESPath, 0 is true.
        return value is not False and value not in (None, "", [], {})
