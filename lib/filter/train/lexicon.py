"""Which pieces of words the vocabulary has, and what the glossary says of them.

A file in glossary/ is named after its language. A line has a word, and then the same in English.
A particle that English does without stands alone. The glossaries are written by a model.
"""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wordfreq import get_frequency_dict

GLOSSARY = sorted((Path(__file__).parent / "glossary").glob("*.txt"))

PIECE_BYTES = 30

# Of other scripts, only single letters are kept.
# fmt: off
SPACED = {"LATIN", "CYRILLIC", "GREEK", "ARABIC", "HEBREW", "DEVANAGARI", "BENGALI"}
JOINED = {"CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "THAI"}

# How much a word of each language counts.
WEIGHTS = {
    "en": 8, "de": 2, "es": 2, "fr": 2, "ru": 2, "pt": 1.5, "it": 1.5, "zh": 1.5, "ja": 1.5,
    "ko": 1, "ar": 1, "hi": 1, "tr": 1, "pl": 1, "nl": 1, "id": 1, "vi": 1, "uk": 0.6, "fa": 0.6,
    "sv": 0.5, "cs": 0.3, "ro": 0.3, "he": 0.3, "el": 0.2, "hu": 0.2, "fi": 0.2, "bn": 0.2,
    "sh": 0.2, "da": 0.2, "nb": 0.2, "bg": 0.2, "ur": 0.2,
}
# fmt: on

# A word that English has too stays English, unless it is rare there and far commoner elsewhere.
RARE_IN_ENGLISH, FAR_COMMONER = 1e-5, 15


class Foreign(NamedTuple):
    """A piece that has no vector of its own. Those of a group share an accent."""

    group: str
    gloss: list[str] | None = None


def script(word: str) -> str:
    return unicodedata.name(word[0], "?").split()[0]


def is_wanted(piece: str) -> bool:
    """The reader never puts digits or punctuation in one piece with anything else."""
    word = piece.removeprefix("▁")
    if len(word) == 1:
        return not word.isdigit()
    is_letters = all(unicodedata.category(letter)[0] in "LM" for letter in word)
    fits = 0 < len(word.encode()) <= PIECE_BYTES
    return fits and is_letters and script(word) in SPACED | JOINED


def piece_of(word: str) -> str:
    """Where words are joined, a piece may start anywhere."""
    return word if word[0].isalpha() and script(word) in JOINED else "▁" + word


def frequency(word: str, language: str) -> float:
    if language not in WEIGHTS:
        return 0
    return get_frequency_dict(language, "large" if language == "en" else "small").get(word, 0)


def glossed() -> dict[str, Foreign]:
    best: dict[str, tuple[float, Foreign]] = {}
    for path in GLOSSARY:
        for word, *gloss in filter(None, map(str.split, path.read_text().splitlines())):
            here, in_english = frequency(word, path.stem), frequency(word, "en")
            is_own = in_english < RARE_IN_ENGLISH and max(here, 1e-6) > FAR_COMMONER * in_english
            if is_wanted(word) and (path.stem == "en" or is_own or not word.isascii()):
                entry = here * WEIGHTS.get(path.stem, 1), Foreign(path.stem, gloss)
                best[piece_of(word)] = max(best.get(piece_of(word), entry), entry)
    return {piece: foreign for piece, (_, foreign) in best.items()}


def whole_words() -> dict[str, Foreign]:
    """The commonest first."""
    best: dict[str, tuple[float, str]] = {}
    for language, weight in WEIGHTS.items():
        for word, share in get_frequency_dict(language, "small").items():
            best[word] = max(best.get(word, (0, "")), (share * weight, language))
    words = sorted(filter(is_wanted, best), key=best.__getitem__, reverse=True)
    # The lists have their case folded, which loses the sigma that ends a word.
    return {piece_of(re.sub(r"\Bσ$", "ς", word)): Foreign(best[word][1]) for word in words}


def fragments(pieces: Iterable[tuple[str, float]]) -> dict[str, Foreign]:
    """The teacher's, for words that are not listed: single letters, and then the likeliest."""
    found = {}
    for piece, _ in sorted(pieces, key=lambda each: -each[1] - 2 * (len(each[0]) == 1)):
        word = piece.lower().removeprefix("▁")
        # The student's own pieces split the rest of an ASCII word.
        if is_wanted(word) and not (word.isascii() and (piece[0] != "▁" or len(word) < 5)):
            found[piece_of(word) if piece[0] == "▁" else word] = Foreign(script(word))
    return found
