"""A trained router on disk: JSON and safetensors, never pickle. Reading one needs no torch."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memrouter.errors import SetupError, describe
from memrouter.routing.architecture import Architecture

SHIPPED = Path(__file__).parent / "bundles"
CONFIG, WEIGHTS, WORDS, CARD = "router.json", "router.safetensors", "words.txt", "README.md"


class Measured(BaseModel):
    """On conversations left out of training, at the bundle's threshold."""

    turns: int
    stored: float
    evidence_kept: float
    content_type_macro_f1: float


class Bundle(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: Literal[1] = 1
    version: str
    architecture: Architecture
    threshold: Annotated[float, Field(ge=0, le=1)]
    languages: list[str]
    # The SHA-256 of each labelled file.
    training_data: dict[str, str] = {}
    held_out_conversations: list[str] = []
    held_out: dict[str, Measured] = {}


def locate(name: str) -> Path:
    """The folder of a shipped router, a folder, or a hub id."""
    if name in (folder.name for folder in SHIPPED.iterdir()):
        return SHIPPED / name
    from memrouter.models.files import fetch

    return fetch(name)


def read_bundle(folder: Path) -> Bundle:
    for file in (CONFIG, WEIGHTS, WORDS):
        if not (folder / file).is_file():
            raise SetupError(f"{folder} has no {file}; name a folder that memrouter train wrote")
    try:
        return Bundle.model_validate_json((folder / CONFIG).read_bytes())
    except ValidationError as error:
        raise SetupError(f"{folder / CONFIG}: {describe(error)}") from None
