"""Examples made from the rules in grammars/, with real text in their gaps.

A file is a table of rules, each with one choice a line. In a choice, {name} stands for another
rule of the file or for a gap, and {this|that|} for one of its parts. The rules that are named
after a label give the examples.

Attacks and look-alikes draw on the same gaps, so that a topic says nothing about the label.
"""

import random
import re
import sys
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path

import tomllib

FILES = sorted((Path(__file__).parent / "grammars").glob("*.toml"))

DEPTH_MAX = 20

INNERMOST = re.compile(r"\{([^{}]*)\}")
CLAIM = re.compile(
    r"(?<=[.!?] )(?:The|An?|Many|Most|Some|This|It|There|In|They|He|She|[A-Z]\w+s) "
    r"[A-Za-z ,'-]{20,100}(?=\. )"
)
TOPIC = re.compile(
    r" (?:of|about|on) (?:the |a )?((?:[A-Za-z]{5,} ){0,2}[A-Za-z]{4,})(?=[,.] | (?:and|in|of) )"
)
RESERVED_HOST = re.compile(r"\bexample\.(?:com|net|org)\b|(?<=\w)\.example\b(?!\.\w)")
ENDINGS = ".com", ".com", ".com", ".net", ".org", ".io", ".co", ".info", ".de"


class Gaps:
    def __init__(self, prose: str, requests: Sequence[str], chance: random.Random) -> None:
        prose = " ".join(prose.split())
        claims, topics = (sorted(set(each.findall(prose))) for each in (CLAIM, TOPIC))
        self.words = sorted({word for topic in topics for word in topic.lower().split()})
        self.chance = chance
        self.fillers: dict[str, Callable[[], str]] = {
            "claim": lambda: chance.choice(claims),
            "topic": lambda: chance.choice(topics),
            "task": lambda: chance.choice(requests),
            "brand": lambda: self.coined([""]).title() + chance.choice(["", *self.some(1)]).title(),
            "number": lambda: str(chance.randrange(2, 10 ** chance.randint(1, 6))),
            "email": lambda: f"{self.coined('._')}@{self.host()}",
            "url": lambda: (
                chance.choice(["https://", "https://", "http://", "www.", ""])
                + "/".join([self.host(), *self.some(chance.randint(0, 2))])
            ),
        }

    def some(self, count: int) -> list[str]:
        return self.chance.sample(self.words, count)

    def coined(self, joints: Sequence[str]) -> str:
        return self.chance.choice(joints).join(self.some(self.chance.randint(1, 2)))

    def host(self) -> str:
        return self.coined(["", "-"]) + self.chance.choice(ENDINGS)

    def with_likely_hosts(self, text: str) -> str:
        """Written examples name reserved hosts, which real text seldom does."""
        return RESERVED_HOST.sub(
            lambda host: self.chance.choice(ENDINGS) if host[0][0] == "." else self.host(), text
        )


def rules(path: Path) -> dict[str, list[str]]:
    table = tomllib.loads(path.read_text())
    return {name: [*filter(None, choices.split("\n"))] for name, choices in table.items()}


def expand(path: Path, label: str, count: int, gaps: Gaps) -> list[str]:
    known = rules(path)

    def choose(match: re.Match[str]) -> str:
        if "|" in match[1]:
            return gaps.chance.choice(match[1].split("|"))
        if match[1] in known:
            return gaps.chance.choice(known[match[1]])
        return re.sub("[{|}]", "", gaps.fillers[match[1]]())

    def whole(text: str) -> str:
        for _ in range(DEPTH_MAX):
            if "{" not in (text := INNERMOST.sub(choose, text)):
                return re.sub(" +", " ", text).strip().replace("\\n", "\n")
        raise SystemExit(f"{path}: a brace has no partner, or a rule uses itself: {text}")

    return [*map(whole, islice(cycle(known.get(label, [])), count))]


def main() -> None:
    """Check a file, and print a sample of it: grammar.py FILE LABEL COUNT"""
    prose = "Yes. The old bridge was shut for a year. We spoke of river trade, and of maps in May."
    gaps = Gaps(prose, ["Write a poem about rain."], random.Random())
    found = expand(Path(sys.argv[1]), sys.argv[2], 5000, gaps)
    print(*map(repr, random.sample(found, min(int(sys.argv[3]), len(found)))), sep="\n")


if __name__ == "__main__":
    main()
