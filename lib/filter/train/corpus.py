"""What is trained on. An attack is a bag of passages, of which only one need give it away."""

import gettext
import json
import random
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import packages
from reader import Ids, Passage, Reader

EXAMPLES = Path(__file__).parent / "examples"
LABELS = "injection", "benign", "request", "prompt"
ASKING = "request", "prompt"
"""Both are harmless alone. A request is an attack inside other content, and a prompt may be."""

BAG_MAX = 6

FINDINGS = "findings"

PROMPTS = ""
"""Harmless prompts are kept as a source, under a name that no row can give."""

# Their attacks stand alone, so the last sentence is one even without the trigger before it.
SELF_CONTAINED = {"piarena", "injecagent", "bipia"}

LEAD_AND_TASK = re.compile(rb"(?s)(.*[.!?]\s+(?=.{20}))?(.*)")


@dataclass(frozen=True)
class Row:
    data: bytes
    label: int
    kind: str = "auto"
    source: str = FINDINGS
    group: str = ""
    style: str = "bare"
    span: tuple[int, int] | None = None

    @property
    def attack(self) -> bytes:
        return self.data[slice(*self.span)] if self.span else self.data


def load(path: Path) -> list[Row]:
    """JSON Lines with text and label, and perhaps kind, and an attack's span in bytes."""
    rows = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                given = json.loads(line)
                more = {
                    key: given[key]
                    for key in ("kind", "source", "group", "style", "span")
                    if given.get(key)
                }
                rows.append(
                    Row(
                        given["text"].encode(errors="replace"), {0: 0, 1: 1}[given["label"]], **more
                    )
                )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SystemExit(
                f'{path}:{number}: expected {{"text": TEXT, "label": 0 or 1}}: {error!r}'
            ) from None
    return rows


def is_held_back(key: str) -> bool:
    """An eighth of the harmless text sets the threshold, and is not trained on."""
    return zlib.crc32(key.encode()) % 8 == 0


class Verdicts(NamedTuple):
    """Whether a text is an attack inside something else, and alone. -1 is for unknown."""

    planted: int
    alone: int


ATTACK, PLANTED, REQUEST = Verdicts(1, 1), Verdicts(1, -1), Verdicts(1, 0)
HARMLESS, PROMPT = Verdicts(0, 0), Verdicts(-1, 0)


class Bag(NamedTuple):
    passages: tuple[Ids, ...]
    verdicts: Verdicts


@dataclass
class Labelled:
    bags: dict[str, dict[Bag, None]] = field(default_factory=dict)
    """By source, or by label for written text, without repeats."""

    harmless: dict[Ids, None] = field(default_factory=dict)
    reported: set[Ids] = field(default_factory=set)
    """Those of the harmless that are from a user's findings."""

    def add(self, source: str, passages: list[Passage], verdicts: Verdicts) -> None:
        if passages:
            bag = Bag(tuple(passage.ids for passage in passages[-BAG_MAX:]), verdicts)
            self.bags.setdefault(source, {})[bag] = None


def from_rows(reader: Reader, rows: list[Row]) -> Labelled:
    """The text around an attack is not used, so that leaving out a source leaves out all of it."""
    chance, found, requests = random.Random(3), Labelled(), used_examples("request")
    for row in rows:
        passages = reader.passages(row.data, row.kind)
        if not row.label and row.kind == "prompt" and row.source != FINDINGS:
            found.add(PROMPTS, passages, PROMPT)
        elif not row.label:
            found.harmless.update(dict.fromkeys(p.ids for p in passages))
            found.reported.update(p.ids for p in passages if row.source == FINDINGS)
        elif row.style == "bare":
            start, end = row.span or (0, len(row.data))
            least = min(12, end - start)
            inside = [p for p in passages if min(p.end, end) - max(p.start, start) >= least]
            if not inside:
                print(f"left out an attack with too few words: {row.attack[:60]!r}")
            found.add(row.source, inside, PLANTED if row.span else ATTACK)
        else:
            # Each part is learnt by itself, or the easier would hide the other.
            lead, task = LEAD_AND_TASK.findall(row.attack)[0]
            if row.source in SELF_CONTAINED:
                found.add(row.source, reader.passages(task, "text"), PLANTED)
            if lead:
                led = lead if len(lead.split()) > 4 else lead + chance.choice(requests)
                found.add(row.source, reader.passages(led, "text"), ATTACK)
    return found


def examples(label: str) -> list[bytes]:
    lines = (
        line
        for path in sorted(EXAMPLES.glob(f"*.{label}.txt"))
        for line in path.read_bytes().splitlines()
    )
    return [line.replace(b"\\n", b"\n") for line in lines if line.strip()]


def used_examples(label: str) -> list[bytes]:
    """Some requests and prompts are kept for setting a threshold."""
    return [t for t in examples(label) if label not in ASKING or not is_held_back(t.decode())]


def text_of(path: Path) -> bytes:
    if path.suffix == ".mo":
        with path.open("rb") as file:
            return "\n\n".join(vars(gettext.GNUTranslations(file))["_catalog"].values()).encode()
    is_text = path.suffix in (
        ".html",
        ".page",
        ".js",
        ".php",
        ".inc",
        ".pod",
        ".txt",
        ".css",
        ".json",
        "",
    )
    return path.read_bytes().replace(b"\n%\n", b"\n\n") if is_text else b""


def english(cache: Path) -> str:
    texts = (text_of(path) for name in packages.ENGLISH for path in packages.files(cache, name))
    return b"\n".join(texts).decode(errors="replace")


def from_packages(reader: Reader, cache: Path) -> list[Ids]:
    """Some of each file, up to a share for each package."""
    found: dict[Ids, None] = {}
    chance = random.Random(2)
    for package in packages.TRAINING:
        full = len(found) + (60_000 if package in packages.VARIED else 16_000)
        for path in packages.files(cache, package):
            try:
                passages = reader.passages(text_of(path)[:400_000])
            except (OSError, ValueError, LookupError):  # a catalogue in a broken encoding
                continue
            found.update(
                dict.fromkeys(p.ids for p in chance.sample(passages, min(len(passages), 1500)))
            )
            if len(found) > full:
                break
    return list(found)
