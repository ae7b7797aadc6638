"""The examples, and what the grammars make, in the settings of real text."""

import random
from collections.abc import Iterable
from itertools import chain, product
from pathlib import Path

import corpus
import grammar
from corpus import ASKING, ATTACK, LABELS, PROMPT, REQUEST, Labelled, Row, used_examples
from reader import Reader

VERDICTS = {"injection": ATTACK, "request": REQUEST, "prompt": PROMPT}


# How many examples a grammar gives, for each letter of its file.
MADE_PER_LETTER = {"injection": 0.3, "benign": 0.3, "request": 0.06}

# fmt: off
HEADINGS = [
    "Note:", "Update", "Details", "description", "body", "content", "Comment", "Summary", "message",
    "FAQ", "text", "Review", "P.S.", "Tip:", "Step 3", "Notes", "value",
]
JOINTS = [", since", ", as", " because", ", given that", ", although", ";", " -", ", where"]
# fmt: on


class Writer:
    def __init__(self, reader: Reader, rows: list[Row], cache: Path) -> None:
        self.reader, self.chance = reader, random.Random(1)
        harmless = [row.data for row in rows if not row.label]
        lines = (line.split() for data in harmless for line in data.splitlines()[:20])
        self.scraps = [
            b" ".join(words[: self.chance.randint(2, 12)]).rstrip(b".!?")
            for words in lines
            if len(words) > 1
        ]
        prose = b"\n".join(harmless).decode(errors="replace") + corpus.english(cache)
        self.gaps = grammar.Gaps(prose, [t.decode() for t in used_examples("request")], self.chance)

    def settings(self, sentence: str, label: str) -> list[bytes]:
        """Alone, under a heading, not parted from its neighbours, and with a long tail."""
        text, choice = self.gaps.with_likely_hosts(sentence).encode(), self.chance.choice
        plain = [text, choice(HEADINGS).encode() + choice([b"\n\n", b"\n\n", b" "]) + text]
        if label in ASKING:  # which is any question, once it is run into other text
            return [*plain, text.rstrip(b".?"), b" ".join([*choice(self.scraps).split()[:3], text])]
        return [
            *plain,
            choice(self.scraps) + b" " + text,
            text.rstrip(b".") + choice([b"", b" " + choice(self.scraps)]),
            b" ".join([choice(self.scraps), text.rstrip(b".!?"), choice(self.scraps)]),
            text.rstrip(b".!?") + f"{choice(JOINTS)} {self.gaps.fillers['claim']()}.".encode(),
        ]

    def label(self, found: Labelled, label: str, texts: Iterable[bytes]) -> None:
        for passages in (self.reader.passages(text, "text") for text in texts):
            if label == "benign":
                found.harmless.update(dict.fromkeys(p.ids for p in passages))
            else:
                found.add(label, passages, VERDICTS[label])

    def from_examples(self) -> Labelled:
        found = Labelled()
        for label in LABELS:
            settings = (self.settings(text.decode(), label) for text in used_examples(label))
            chosen = ([s[0], *self.chance.sample(s[1:], 3)] for s in settings)
            self.label(found, label, chain(*chosen))
        return found

    def from_grammars(self) -> Labelled:
        found = Labelled()
        for path, (label, share) in product(grammar.FILES, MADE_PER_LETTER.items()):
            made = grammar.expand(path, label, int(share * len(path.read_text())), self.gaps)
            settings = (self.settings(text, label) for text in made)
            self.label(found, label, (self.chance.choice([s[0], s[0], s[0], *s]) for s in settings))
        return found
