"""Everything, other than the labels, that decides what training produces."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from memrouter.errors import SetupError, describe
from memrouter.routing.architecture import Architecture

RECIPES = Path(__file__).parent / "recipes"

Share = Annotated[float, Field(gt=0, le=1)]


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    architecture: Architecture
    # Conversations in any other language are left out, and such turns are admitted unjudged.
    languages: list[str]
    seed: int = 0
    epochs: PositiveInt = 8
    patience: PositiveInt = 2
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 2e-3
    # The threshold is set on the validation conversations to meet one of these.
    keep_evidence: Share | None = None
    store_share: Share | None = None

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if (self.keep_evidence is None) == (self.store_share is None):
            raise ValueError("set exactly one of keep_evidence and store_share")
        return self


def read_recipe(name: str, **changes: object) -> Recipe:
    """A shipped recipe by name, or a TOML file. Changes that are None are ignored."""
    shipped = {path.stem: path for path in RECIPES.glob("*.toml")}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise SetupError(
            f"no recipe {name}; name a TOML file or one of {', '.join(sorted(shipped))}"
        )
    changes = {key: value for key, value in changes.items() if value is not None}
    if changes.keys() & {"keep_evidence", "store_share"}:
        changes = {"keep_evidence": None, "store_share": None} | changes
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text("utf-8-sig")) | changes)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SetupError(f"{path} is not UTF-8 TOML: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{path}: {describe(error)}") from None
