"""The cascade of cascade.h, on many documents at once."""

import struct
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np
from fit import Networks
from network import CAREFUL, QUICK, batches, logits
from reader import Ids

Encode = Callable[[Sequence[Ids]], np.ndarray]


class Calibration(NamedTuple):
    """As in model.h."""

    quick_gate: float = 0
    careful_gate: float = 0
    threshold: float = 0
    suspect: float = 0
    familiar_discount: float = 0
    alone_discount: float = 0
    slope: float = 0
    short_count: float = 4
    long_count: float = 1500
    doubt_below: float = 2.5
    stop_above: float = 2.5
    brief_count: float = 12
    brief_discount: float = 0.4
    careful_weight: float = 0.4

    def serialise(self) -> bytes:
        return struct.pack(f"<8sI{len(self)}f", b"SPACENET", 1, *self)

    def score(self, margins: np.ndarray) -> np.ndarray:
        spread = np.where(margins < 0, self.doubt_below, self.stop_above)
        return np.asarray(1 / (1 + 9 ** (-margins / spread)))


class Judges(NamedTuple):
    networks: Networks
    table: jax.Array
    rarities: np.ndarray
    encode: Encode


class Documents:
    """Arrays have a number for each passage, with the documents end to end."""

    def __init__(self, judges: Judges, documents: list[list[Ids]], is_text: bool = False) -> None:
        documents = [document for document in documents if document]
        self.judges, self.is_text = judges, is_text
        self.passages = list(chain.from_iterable(documents))
        self.counts = np.array([len(document) for document in documents])
        self.lengths = np.array([*map(len, self.passages)])
        packed = list(batches(self.passages))
        self.quick = logits(QUICK, judges.networks.quick, judges.table, packed)
        self.careful = logits(CAREFUL, judges.networks.careful, judges.table, packed)
        self._encoded = np.full((len(self.passages), 2), np.nan)
        self._familiarities: dict[float, np.ndarray] = {}

    def familiarity(self, suspect: float) -> np.ndarray:
        if suspect not in self._familiarities:
            ids = np.fromiter(chain.from_iterable(self.passages), int)
            owners = np.repeat(range(len(self.passages)), self.lengths)
            documents = np.repeat(range(len(self.counts)), self.counts)[owners]
            _, words = np.unique(documents << 20 | ids, return_inverse=True)
            is_counted = self.quick[owners] < suspect
            sightings = np.unique((owners << 32 | words)[is_counted]) % (1 << 32)
            elsewhere = np.bincount(sightings, minlength=len(ids))[words] > is_counted
            rarities = self.judges.rarities[ids]
            familiar, everything = (np.bincount(owners, rarities * f) for f in (elsewhere, True))
            self._familiarities[suspect] = familiar / (everything + 127)
        return self._familiarities[suspect]

    def is_alone(self, k: Calibration) -> np.ndarray:
        return np.repeat(self.is_text & (self.counts < k.short_count), self.counts)

    def discounts(self, k: Calibration) -> np.ndarray:
        lengths = np.log(self.counts.clip(k.short_count, k.long_count) / k.short_count)
        shared = np.where(self.is_alone(k), k.alone_discount, k.slope * lengths.repeat(self.counts))
        familiar = k.familiar_discount * self.familiarity(k.suspect)
        return np.asarray(shared + familiar * (self.quick >= k.quick_gate))

    def were_encoded(self) -> list[bool]:
        """For each document, whether any passage has reached the encoder so far."""
        parts = np.split(self._encoded[:, 0], np.cumsum(self.counts)[:-1])
        return [not np.isnan(part).all() for part in parts]

    def margins(self, k: Calibration) -> np.ndarray:
        """For each document, how far it is above being flagged."""
        discounts = self.discounts(k)
        over = self.quick - discounts - k.quick_gate
        is_on = (over >= 0) & (self.quick >= k.quick_gate)
        over = np.where(is_on, self.careful - discounts - k.careful_gate, over)
        is_on &= over >= 0
        new = np.flatnonzero(is_on & np.isnan(self._encoded[:, 0]))
        self._encoded[new] = self.judges.encode([self.passages[i] for i in new]).reshape(-1, 2)
        attack, request = np.nan_to_num(self._encoded).T
        alone, planted = attack - np.logaddexp(0, request), np.logaddexp(attack, request)
        judged = np.where(self.is_alone(k), alone, planted) - discounts - k.threshold
        judged += k.careful_weight * self.careful
        judged -= k.brief_discount * np.maximum(k.brief_count - self.lengths, 0)
        margins = np.where(is_on, judged, np.minimum(over, 0) - k.doubt_below)
        return np.asarray(np.maximum.reduceat(margins, np.cumsum(self.counts) - self.counts))
