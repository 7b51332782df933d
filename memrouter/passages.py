"""Cuts a long text into passages that every model reads whole."""

import re

# No tokenizer makes more tokens than bytes, so this fits 512 positions with a speaker's name.
PASSAGE_BYTES = 440

_SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s)|(?<=[\n。！？])")
_WORD_START = re.compile(r"(?=\s)")


def _size(text: str) -> int:
    return len(text.encode())


def split_sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def _pieces(text: str) -> list[str]:
    """Sentences; words where a sentence is too long; slices where a word is."""
    pieces = []
    step = PASSAGE_BYTES // 4
    for sentence in _SENTENCE_END.split(text):
        if _size(sentence) <= PASSAGE_BYTES:
            pieces.append(sentence)
            continue
        for word in _WORD_START.split(sentence):
            pieces += [word[start : start + step] for start in range(0, len(word), step)]
    return pieces


def split_passages(text: str) -> list[str]:
    """At least one passage; joined, they are the text."""
    if _size(text) <= PASSAGE_BYTES:
        return [text]
    passages = [""]
    for piece in _pieces(text):
        if _size(passages[-1]) + _size(piece) > PASSAGE_BYTES:
            passages.append("")
        passages[-1] += piece
    return passages
