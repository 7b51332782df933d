"""The choices that make one router differ from another."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator


class Architecture(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: str
    # `static` reads only the encoder's token table; `sentence` runs all of the encoder.
    encoding: Literal["static", "sentence"]
    prefix: str = ""
    chunk_turns: Annotated[int, Field(ge=1, le=5)] = 1
    # Positions before the current turn; 0 judges each turn alone.
    context_chunks: Annotated[int, Field(ge=0, le=32)] = 1
    # A frozen causal language model as the contextualiser, in place of a small trained one.
    backbone: str | None = None
    # Scales the backbone's input. A backbone whose own activations dwarf it passes nothing on.
    backbone_gain: PositiveFloat = 1
    width: Annotated[PositiveInt, Field(le=16_384)]
    # Hashed token pairs that vote beside the network; 0 for none.
    pair_buckets: Annotated[int, Field(ge=0, le=1 << 22)] = 0
    # Score an assistant's long reply against the turn that it answers; `predict` says why.
    contrast_replies: bool = False

    @model_validator(mode="after")
    def _pairs_need_tokens(self) -> Self:
        if self.pair_buckets and self.encoding != "static":
            raise ValueError("pair_buckets needs static encoding")
        return self

    @property
    def window_size(self) -> int:
        # A few more than a small router reads, so that a reply finds a rejected question.
        return max(8, self.chunk_turns * self.context_chunks)
