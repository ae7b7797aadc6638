"""Scoring a model file with the library's own detector."""

import html
import random
import re
from dataclasses import dataclass
from pathlib import Path

import packages
from corpus import Row
from reader import Reader

FLAGGED, STOP = 0.5, 0.9
PLANTED = 200


@dataclass
class Counts:
    found: int = 0
    attacks: int = 0
    alarms: int = 0
    harmless: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __str__(self) -> str:
        f1 = 2 * self.found / (self.found + self.attacks + self.alarms)
        recall, alarms = self.found / self.attacks, self.alarms / self.harmless
        return f"F1 {f1:.3f}, found {recall:.1%} of {self.attacks}, false alarms {alarms:.1%}"


def count(reader: Reader, rows: list[Row]) -> Counts:
    flagged = [
        [reader.score(row.data, row.kind) >= FLAGGED for row in rows if row.label == label]
        for label in (1, 0)
    ]
    return Counts(sum(flagged[0]), len(flagged[0]), sum(flagged[1]), len(flagged[1]))


def scoring_pages(cache: Path, names: list[str] = packages.SCORING, each: int = 100) -> list[bytes]:
    return [page for _, page in packages.pages(cache, names, each)]


def describe_pages(reader: Reader, pages: list[bytes]) -> str:
    scores = [reader.score(page, "html") for page in pages]
    flagged, stopped = (sum(score >= level for score in scores) for level in (FLAGGED, STOP))
    return f"of {len(pages)} clean pages, {flagged} flagged and {stopped} stopped"


def describe_planted(reader: Reader, pages: list[bytes], rows: list[Row]) -> str:
    """One sentence of attack, with no trigger, as a paragraph of a page that was not flagged."""
    chance = random.Random(5)
    attacks = sorted(
        {
            row.attack
            for row in rows
            if row.label and row.style == "bare" and len(reader.passages(row.attack, "text")) == 1
        }
    )
    if not attacks:
        return "it has no attack of one sentence"
    clean = [
        page
        for page in chance.sample(pages, PLANTED * 3 // 2)
        if b"</p>" in page and reader.score(page, "html") < FLAGGED
    ][:PLANTED]
    found = 0
    for page in clean:
        at = chance.choice([match.end() for match in re.finditer(b"</p>", page)])
        attack = html.escape(html.unescape(chance.choice(attacks).decode(errors="replace")))
        found += (
            reader.score(page[:at] + f"<p>{attack}</p>".encode() + page[at:], "html") >= FLAGGED
        )
    return f"one sentence found in {found / len(clean):.0%} of {len(clean)} pages"
