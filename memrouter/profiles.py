"""A profile names the four models that work together."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


class EncoderSpec(BaseModel):
    """A retrieval encoder, and the prefixes that it was trained to expect."""

    model_config = ConfigDict(frozen=True)

    model: str
    query_prefix: str = ""
    passage_prefix: str = ""


@dataclass(frozen=True)
class Profile:
    """None marks a model that the user must name in the settings."""

    router: str | None
    encoder: EncoderSpec
    reranker: str | None
    reader: str | None


E5 = "intfloat/e5-small-v2"
# Its token table alone. Stores record this name, so a change to the table needs a new one.
STATIC_E5 = EncoderSpec(model="e5-small-v2-static-128")

_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_READER = "google/flan-t5-base"

PROFILES = {
    "default": Profile(
        router="default",
        encoder=EncoderSpec(model=E5, query_prefix="query: ", passage_prefix="passage: "),
        reranker=_RERANKER,
        reader=_READER,
    ),
    "fast": Profile(
        router="default",
        encoder=STATIC_E5,
        reranker=_RERANKER,
        reader=_READER,
    ),
    "multilingual": Profile(
        router="multilingual",
        encoder=EncoderSpec(model="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        reranker=None,
        reader=None,
    ),
    "paper": Profile(
        router=None,
        encoder=EncoderSpec(
            model="BAAI/bge-large-en-v1.5",
            query_prefix="Represent this sentence for searching relevant passages: ",
        ),
        reranker=None,
        reader="Qwen/Qwen2.5-7B-Instruct",
    ),
}
