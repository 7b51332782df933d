"""A field mapping: how the records of a platform's own topic become events."""

from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from memrouter.errors import BadRecord
from memrouter.formats.expressions import Expression
from memrouter.messages import Delete, Edit, Event, Forget, Id, JsonObject, Message, Turn
from memrouter.timestamps import parse_timestamp
from memrouter.wire import Wire

Kind = Literal["turn", "edit", "delete", "forget"]

RECORD_PARTS = ("value", "key", "headers", "time")
_MODELS: dict[Kind, type[Message]] = {
    "turn": Turn,
    "edit": Edit,
    "delete": Delete,
    "forget": Forget,
}
# What a change takes from `turn`. Never the timestamp: all edits of a turn would tie.
_INHERITED: dict[Kind, tuple[str, ...]] = {
    "turn": (),
    "edit": ("tenant", "conversation_id", "turn_id", "text"),
    "delete": ("tenant", "conversation_id", "turn_id"),
    "forget": ("tenant",),
}
# These have defaults, which would hide a record that lacks what the mapping promised.
_NEVER_NULL = ("tenant", "turn_id", "timestamp")
# As milliseconds this is the year 5138 and as microseconds 1973; likewise for nanoseconds.
_MICROSECONDS_FROM = 10**14


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_text(value: object) -> object:
    """TOML has dates of its own."""
    return value.isoformat() if isinstance(value, date) else value


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Rule(_Table):
    when: str
    then: Annotated[list[Kind | Literal["skip"]], BeforeValidator(_listed)] = []
    refuse: str | None = None

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if bool(self.then) == bool(self.refuse):
            raise ValueError("a rule needs either then or refuse")
        if "skip" in self.then and len(self.then) > 1:
            raise ValueError("then: skip stands alone")
        return self


class FieldMapping(_Table):
    let: dict[str, str] = {}
    rules: list[Rule] = []
    turn: dict[str, str]
    edit: dict[str, str] = {}
    delete: dict[str, str] = {}
    forget: dict[str, str] = {}

    since: Annotated[str | None, BeforeValidator(_as_text)] = None
    tenants: Annotated[list[Id], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        Mapper(self, Wire())
        if self.tenants and "tenant" not in self.turn:
            raise ValueError("tenants: needs turn.tenant")
        return self


def _to_milliseconds(stamp: Any) -> Any:
    """Databases count in microseconds or nanoseconds, which the wire format does not take."""
    # Protobuf's JSON writes 64-bit numbers as strings.
    number = (
        int(stamp) if isinstance(stamp, str) and stamp.isdecimal() and len(stamp) < 20 else stamp
    )
    if not isinstance(number, int) or not _MICROSECONDS_FROM <= number < 10**19:
        return stamp
    return number / (1_000 if number < _MICROSECONDS_FROM * 1_000 else 1_000_000)


class Mapper:
    """A compiled mapping. Raises ValueError, naming the field, if the mapping cannot work."""

    def __init__(self, mapping: FieldMapping, wire: Wire) -> None:
        self._wire, self._tenants = wire, frozenset(mapping.tenants or ())
        try:
            self.since = parse_timestamp(mapping.since, wire.zone) if mapping.since else None
        except ValueError as error:
            raise ValueError(f"since: {error}") from None

        self._known = list(RECORD_PARTS)
        # The parts of a record that are worth decoding.
        self.reads: set[str] = set()
        self._lets = {}
        for name, source in mapping.let.items():
            self._lets[name] = self._compile(f"let.{name}", source)
            self._known.append(name)
        self._rules = [
            (self._compile(f"rules.{number}.when", rule.when), rule)
            for number, rule in enumerate(mapping.rules)
        ]
        used = {"turn", *(kind for rule in mapping.rules for kind in rule.then)}
        self._fields: dict[str, dict[str, Expression]] = {}
        for kind in _MODELS:
            if kind in used:
                self._fields[kind] = self._compile_fields(kind, getattr(mapping, kind))
            elif getattr(mapping, kind):
                raise ValueError(f'{kind}: no rule has then = "{kind}"')

    def _compile(self, name: str, source: str) -> Expression:
        expression = Expression(name, source, self._known)
        self.reads |= expression.reads
        return expression

    def _compile_fields(self, kind: Kind, sources: dict[str, str]) -> dict[str, Expression]:
        model, of_turn = _MODELS[kind].model_fields, self._fields.get("turn", {})
        fields = {name: of_turn[name] for name in _INHERITED[kind] if name in of_turn}
        for name, source in sources.items():
            if name == "type" or name not in model:
                names = ", ".join(each for each in model if each != "type")
                raise ValueError(f"{kind}.{name}: not one of {names}")
            fields[name] = self._compile(f"{kind}.{name}", source)
        needs = [[name] for name, field in model.items() if field.is_required()]
        if kind == "turn":
            needs += [["text", "attachments"], ["turn_id", "timestamp"]]
        for choices in needs:
            if not fields.keys() & choices:
                raise ValueError(f"{kind}: needs {' or '.join(choices)}")
        return fields

    def events(self, record: JsonObject, received: datetime) -> list[Event]:
        return self.explain(record, received)[0]

    def explain(self, record: JsonObject, received: datetime) -> tuple[list[Event], str | None]:
        """A record's events, and why any were left out. It has `value`, `key` and `headers`."""
        scope = dict(record)
        if "time" in self.reads:
            scope["time"] = received.astimezone(UTC).timestamp()
        for name, expression in self._lets.items():
            scope[name] = expression.value(scope)
        when, rule = next(((w, r) for w, r in self._rules if w.holds(scope)), (None, None))
        if rule and rule.refuse:
            raise BadRecord(rule.refuse)
        if when and rule and "skip" in rule.then:
            return [], f"{when.name} holds"
        if not rule and record["value"] is None:
            raise BadRecord("the record is empty, and no rule says what that means")

        events, why = [], None
        for kind in rule.then if rule else ["turn"]:
            made = self._event(kind, scope, received)
            if isinstance(made, str):
                why = made
            else:
                events.append(made)
        return events, why

    def _event(self, kind: str, scope: JsonObject, received: datetime) -> Event | str:
        """The event, or the reason that the trial leaves it out."""
        expressions = self._fields[kind]
        # An erasure always passes: its turn may be there from an import or a wider trial.
        on_trial = kind in ("turn", "edit")
        if on_trial and self._tenants:
            # Before the rest is read, or another tenant's bad record would become a dead letter.
            tenant = expressions["tenant"].value(scope)
            if type(tenant) in (str, int) and tenant != "" and str(tenant) not in self._tenants:
                return "its tenant is not in tenants"
        fields = {name: expression.value(scope) for name, expression in expressions.items()}
        if kind == "delete" and fields.get("timestamp") is None:
            fields.pop("timestamp", None)
        for name in _NEVER_NULL:
            if name in fields and fields[name] is None:
                raise BadRecord(f"{expressions[name].name}: the record has none")
        if "timestamp" in fields:
            fields["timestamp"] = _to_milliseconds(fields["timestamp"])
        event = self._wire.event(fields | {"type": kind}, received)
        if on_trial and self.since and event.timestamp < self.since:
            return "it is older than since"
        return event
