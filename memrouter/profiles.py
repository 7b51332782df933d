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


_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

PROFILES = {
    "default": Profile(
        router="default",
        encoder=EncoderSpec(
            model="intfloat/e5-small-v2", query_prefix="query: ", passage_prefix="passage: "
        ),
        reranker=_RERANKER,
        reader="google/flan-t5-base",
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
