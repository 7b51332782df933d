"""Tells whether a router can judge a text at all."""

import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import py3langid

from memrouter.passages import split_passages

# Links, mentions and tags are matched only to be passed over.
_WORD = re.compile(r"https?://\S+|[@#]\w+|([^\W\d_]+)")
_STRETCHED = re.compile(r"(..?)\1+")
# An unfamiliar ASCII word shorter than this is slang or a name more often than a language.
_TELLING_LETTERS = 8
# So that its model is loaded once.
_identifying = threading.Lock()


def identify(text: str) -> str:
    with _identifying:
        return str(py3langid.classify(text)[0])


def load_identifier() -> None:
    """In the background. It takes a second, which the first foreign turn should not wait for."""
    threading.Thread(target=identify, args=[""], name="identifier").start()


def _words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text.lower()) if word]


def common_words(conversations: Iterable[str]) -> list[str]:
    """Words of two conversations or more, which leaves out what is private to one."""
    counts = Counter(word for text in conversations for word in set(_words(text)))
    return sorted(word for word, count in counts.items() if count > 1)


@dataclass(frozen=True)
class Languages:
    """Identifiers guess wildly on chat-sized text, so familiar words settle it first."""

    codes: Collection[str]
    words: frozenset[str]

    def understand(self, text: str) -> bool:
        return all(map(self._understand_passage, split_passages(text)))

    def _understand_passage(self, text: str) -> bool:
        words = _words(text)
        if self.words.issuperset(words):
            return True
        strange = "".join(
            word
            for word in words
            if word not in self.words and _STRETCHED.sub(r"\1", word) not in self.words
        )
        if strange.isascii() and len(strange) < _TELLING_LETTERS:
            return True
        # In bytes, since one character of an unspaced script says as much as several letters.
        if 2 * len(strange.encode()) < len("".join(words).encode()):
            return True
        return identify(text) in self.codes
