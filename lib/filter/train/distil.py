"""Making the vocabulary, which depends on no labelled text.

The encoder knows English. A piece of another language stands for a blend of English words: those of
the glossary, or else those that a multilingual teacher finds nearest to it.
"""

import json
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import lexicon
import numpy as np
import quantise
import vocabulary
from huggingface_hub import hf_hub_download
from lexicon import Foreign
from safetensors.numpy import load_file
from teacher import Teacher
from vocabulary import BLEND, DIMENSIONS, ENGLISH, PIECE, PIECES, SPECIAL, STEP, UNKNOWN, unit

FRAGMENTS = 26_000

MEANING = 40
"""Of a short vector's dimensions, so many are the teacher's."""

SURE = 0.6
"""A piece is more unknown than not when its nearest word has a lesser cosine than this."""


def student_pieces() -> dict[str, np.ndarray]:
    """The student's own pieces with their input vectors, the commonest first."""
    listing = json.loads(Path(hf_hub_download(vocabulary.STUDENT, "tokenizer.json")).read_text())
    weights = load_file(hf_hub_download(vocabulary.STUDENT, "model.safetensors"))
    ids = {
        word[2:] if word.startswith("##") else "▁" + word: id
        for word, id in listing["model"]["vocab"].items()
    }
    plain = [p for p in ids if lexicon.is_wanted(p) and p.removeprefix("▁").isascii()]

    def commonness(piece: str) -> float:
        if len(piece.removeprefix("▁")) == 1:
            return 1
        return lexicon.frequency(piece[1:], "en") if piece[0] == "▁" else 0.02 / ids[piece]

    plain.sort(key=commonness, reverse=True)
    inputs = weights["embeddings.word_embeddings.weight"]
    return {piece: inputs[ids[piece]] for piece in SPECIAL + plain}


def foreign_pieces(teacher: Teacher, english: list[str]) -> dict[str, Foreign]:
    """A few have an English piece's spelling, and take its place."""
    own = set(english)
    found = {p: f for p, f in lexicon.glossed().items() if f.group != "en" or p not in own}
    for offered, most in (
        (lexicon.fragments(teacher.pieces), FRAGMENTS),
        (lexicon.whole_words(), PIECES),
    ):
        known = own | set(found)
        new = (each for each in offered.items() if each[0] not in known)
        found |= islice(new, min(most, PIECES - len(known)))
    return found


def principal(vectors: np.ndarray, count: int) -> np.ndarray:
    """The directions in which pieces differ most, partly whitened."""
    centred = unit(vectors) - unit(vectors).mean(0)
    variances, axes = np.linalg.eigh(np.cov(centred[:50_000].T))
    reduced = centred @ (axes[:, -count:] / variances[-count:] ** 0.25)
    return np.asarray(reduced / reduced.std(), np.float32)


def nearest_words(meaning: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit vector, the nearest of the words' and their shares. The rest is unknown."""
    # A word that is near to everything translates nothing.
    crowding = np.sort(words @ meaning[::8].T)[:, -10:].mean(1)
    found, shares = [], []
    for some in np.array_split(meaning, 32):
        cosines = some @ words.T
        found.append(np.argpartition(crowding / 2 - cosines, BLEND - 1)[:, : BLEND - 1])
        cosines = np.take_along_axis(cosines, found[-1], 1)
        odds = np.exp((cosines - crowding[found[-1]] / 2) / 0.04)
        sureness = 1 / (1 + np.exp((SURE - cosines.max(1, keepdims=True)) / 0.05))
        shares.append(odds / odds.sum(1, keepdims=True) * sureness)
    return np.vstack(found), np.vstack(shares)


class Blends:
    """For each piece, what it means to the teacher and which English pieces stand for it."""

    def __init__(self, teacher: Teacher, english: list[str], foreign: dict[str, Foreign]) -> None:
        self.ids = {piece: id for id, piece in enumerate(dict.fromkeys([*english, *foreign]))}
        self.rows = np.full((len(self.ids), BLEND), UNKNOWN)
        self.shares = np.zeros((len(self.ids), BLEND), np.float32)
        self.rows[:ENGLISH, 0], self.shares[:ENGLISH, 0] = range(ENGLISH), 1
        self.unglossed = {p: f.group for p, f in foreign.items() if f.gloss is None}
        asked = [*english, *self.unglossed]
        self.meaning = np.zeros((len(self.ids), teacher.inputs.shape[1]), np.float32)
        self.meaning[[self.ids[p] for p in asked]] = unit(
            teacher.encode([*map(teacher.split, asked)])
        )

    def translate(self, words: list[int]) -> None:
        """What the pieces of a group have in common is their language, and is taken away."""
        ids, groups = np.array([*map(self.ids.get, self.unglossed)]), [*self.unglossed.values()]
        english = self.meaning[words].mean(0)
        for group, count in Counter(groups).items():
            some = ids[np.array(groups) == group]
            self.meaning[some] += (english - self.meaning[some].mean(0)) * count / (count + 20)
        found, shares = nearest_words(*(unit(self.meaning[i] - english) for i in (ids, words)))
        self.rows[ids, 1:], self.shares[ids, 1:] = np.array(words)[found], shares
        self.shares[ids, 0] = 1 - shares.sum(1)

    def gloss(self, glosses: dict[str, list[str]]) -> None:
        """A gloss's word that has no row stands for the greatest part of its own blend."""
        rows = self.rows[range(len(self.rows)), self.shares.argmax(1)]
        meaning = self.meaning.copy()
        for piece, gloss in glosses.items():
            found = (self.ids.get("▁" + word, UNKNOWN) for word in gloss)
            parts = [rows[id] for id in found if rows[id] != UNKNOWN][:BLEND] or [UNKNOWN]
            id, spare = self.ids[piece], [0] * (BLEND - len(parts))
            self.rows[id], self.shares[id] = parts + spare, [1 / len(parts)] * len(parts) + spare
            self.meaning[id] = unit(meaning[parts].sum(0))


def make(teacher: Teacher, prose: str) -> bytes:
    """Only a word that the prose has in lower case, and so no name, is taken for a translation."""
    own = dict(islice(student_pieces().items(), ENGLISH))
    english, inputs = list(own), np.array(list(own.values()))
    foreign = foreign_pieces(teacher, english)
    blends = Blends(teacher, english, foreign)
    glosses = {piece: each.gloss for piece, each in foreign.items() if each.gloss is not None}
    common = Counter(re.findall(r"(?<= )[a-z]+(?=[ ,.])", prose))
    common.update(word for gloss in glosses.values() for word in gloss * 2)
    is_word = [p[0] == "▁" and common[p[1:]] >= (2 if len(p) > 4 else 100) for p in english]
    blends.translate([id for id in np.flatnonzero(is_word) if english[id] not in foreign])
    blends.gloss({p: gloss for p, gloss in glosses.items() if foreign[p].group == "en"})
    blends.gloss(glosses)

    # A blend is made as long as its parts are.
    blended = np.einsum("pb,pbw->pw", blends.shares, inputs[blends.rows])
    lengths = (blends.shares * np.linalg.norm(inputs, axis=1)[blends.rows]).sum(1)
    stretch = lengths / np.linalg.norm(blended, axis=1)
    pieces = np.zeros(PIECES, PIECE)
    pieces["rows"] = blends.rows
    pieces["shares"] = np.round(blends.shares * stretch[:, None] * vocabulary.WHOLE).clip(0, 255)
    # What the teacher makes of a piece is much the same in every language. An input vector keeps
    # the grammar that it learned to ignore.
    grammar = principal(blended, DIMENSIONS - MEANING)
    vectors = np.hstack([principal(blends.meaning, MEANING), grammar])
    pieces["vector"] = quantise.pack_halves(quantise.levels(vectors, STEP))
    return vocabulary.serialise(list(blends.ids), pieces, inputs)
