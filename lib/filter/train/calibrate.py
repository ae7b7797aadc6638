"""Setting the gates and thresholds, from harmless text alone."""

import random
from collections.abc import Iterator
from pathlib import Path

import corpus
import numpy as np
import packages
from cascade import Calibration, Documents, Judges
from reader import Ids, Reader

# Below each target, since unseen text is harder than this.
SHORT_ALARMS, ALONE_ALARMS, PAGE_ALARMS, PAGE_STOPS = 0.0075, 0.01, 0.025, 0.001

# Shares of an ordinary page's passages: for the careful network, for the encoder, and suspect.
CAREFUL_SHARE, ENCODER_SHARE, SUSPECT_SHARE = 0.12, 0.003, 0.02

FAMILIAR_DISCOUNT = 8

# In logits above the threshold. There are too few pages to place so rare an event by them alone.
LEAST_STOP = 4


def top(numbers: np.ndarray, share: float) -> float:
    return float(np.quantile(numbers, 1 - share))


def with_gates(k: Calibration, pages: Documents) -> Calibration:
    discounts = pages.discounts(k._replace(quick_gate=-np.inf))
    quick, careful = pages.quick - discounts, pages.careful - discounts
    gate = top(quick, CAREFUL_SHARE)
    return k._replace(
        quick_gate=gate, careful_gate=top(np.where(quick >= gate, careful, -99), ENCODER_SHARE)
    )


def excerpts(pages: list[list[Ids]]) -> Iterator[list[Ids]]:
    """No passage comes twice, or one line of a site's boilerplate could set the threshold."""
    chance, seen = random.Random(4), set[Ids]()
    for page in pages * 3:
        start = chance.randrange(len(page))
        excerpt = [ids for ids in page[start : start + chance.randint(4, 30)] if ids not in seen]
        seen.update(excerpt)
        yield excerpt


class Calibrator:
    def __init__(self, reader: Reader, cache: Path, held_back: list[corpus.Row]) -> None:
        def read(data: bytes, kind: str) -> list[Ids]:
            return [passage.ids for passage in reader.passages(data, kind)]

        whole = packages.pages(cache, packages.CALIBRATION, 80)
        self.pages = [passages for _, page in whole if (passages := read(page, "html"))]
        self.short = [
            [read(row.data, row.kind) for row in held_back if row.kind != "prompt"],
            list(excerpts(self.pages)),
        ]
        asked = [text for label in corpus.ASKING for text in corpus.examples(label)]
        asked = [text for text in asked if corpus.is_held_back(text.decode())]
        asked += [row.data for row in held_back if row.kind == "prompt"]
        self.alone = [read(text, "text") for text in asked]

    def fit(self, judges: Judges) -> Calibration:
        pages, *short = (Documents(judges, each) for each in (self.pages, *self.short))
        return fit(pages, short, Documents(judges, self.alone, is_text=True))


def fit(pages: Documents, short: list[Documents], alone: Documents) -> Calibration:
    """The least slope with which both short documents and pages raise few enough alarms."""
    start = Calibration(
        suspect=top(pages.quick, SUSPECT_SHARE), familiar_discount=FAMILIAR_DISCOUNT
    )
    for slope in np.arange(0, 3, 0.05).tolist():
        # With a wide margin of doubt, what stops at a gate is out of the way.
        k = with_gates(start._replace(slope=slope, doubt_below=99), pages)
        k = k._replace(threshold=max(top(each.margins(k), SHORT_ALARMS) for each in short))
        if np.mean(pages.margins(k) >= 0) <= PAGE_ALARMS:
            break
    return k._replace(
        alone_discount=top(alone.margins(k), ALONE_ALARMS),
        doubt_below=start.doubt_below,
        stop_above=max(top(pages.margins(k), PAGE_STOPS), LEAST_STOP),
    )
