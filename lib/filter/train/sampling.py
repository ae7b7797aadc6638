"""Which text the networks see next, and how it is varied."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from corpus import HARMLESS, PROMPTS, Bag, Labelled
from network import batches
from reader import Ids
from vocabulary import ENGLISH, SPECIAL, Vectors, unit

NEIGHBOURS = 8

# Or a few findings would be drawn too seldom to be learnt.
LEAST_SIZE, REPORTED_WEIGHT = 180, 200

SOURCES = 0.3
"""The share of the attacks that is theirs, if there are any."""


class Shares(NamedTuple):
    """The last four are for the pools. Written text is half examples and half from the grammars."""

    attacks: float
    asks: float
    prompts: float
    look_alikes: float
    made_look_alikes: float
    shared: float
    ordinary: float


def nearest(vectors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted piece the nearest English ones, such as a loose translation would give."""
    units = jnp.asarray(unit(vectors))
    table = np.repeat(np.arange(len(vectors), dtype=np.int32)[:, None], NEIGHBOURS, 1)
    for some in np.array_split(wanted[wanted >= len(SPECIAL)], 64):
        found = jax.lax.top_k(units[some] @ units[len(SPECIAL) : ENGLISH].T, NEIGHBOURS)[1]
        table[some] = len(SPECIAL) + np.asarray(found)
    return table


class Pool:
    """Harmless passages, of which those that a network gets wrong are drawn most often."""

    def __init__(self, passages: list[Ids], reported: set[Ids]) -> None:
        self.is_reported = np.array([ids in reported for ids in passages])
        self.passages, self.packed = passages, list(batches(passages))
        self.trouble = np.ones(len(passages))

    def weigh(self, suspects: np.ndarray, logits: np.ndarray) -> None:
        self.trouble = np.zeros(len(self.passages))
        self.trouble[suspects] = 1 / (1 + np.exp(-logits / 2 - 1))
        self.trouble[self.is_reported & (self.trouble > 0.5)] *= REPORTED_WEIGHT

    def draw(self, chance: np.random.Generator) -> Iterator[Bag]:
        odds = np.cumsum(self.trouble / self.trouble.sum() + 0.5 / len(self.trouble))
        while True:
            for i in np.searchsorted(odds, chance.random(1000) * odds[-1]):
                yield Bag((self.passages[i],), HARMLESS)


class Sampler:
    def __init__(
        self,
        vectors: Vectors,
        written: Labelled,
        made: Labelled,
        shared: Labelled,
        ordinary: list[Ids],
    ) -> None:
        self.vectors = vectors
        self.sources = {name: list(bags) for name, bags in shared.bags.items()}
        self.attacks, self.asks = (
            [list(each.bags[label]) for each in (written, made)]
            for label in ("injection", "request")
        )
        self.prompts = [*written.bags["prompt"], *self.sources.pop(PROMPTS, [])]
        harmless = written.harmless, made.harmless, shared.harmless, ordinary
        self.pools = [Pool(list(passages), shared.reported) for passages in harmless]
        ids = np.concatenate([b.ids for pool in self.pools for b in pool.packed])
        counts = np.bincount(ids, minlength=len(vectors.short))
        self.rarities = np.round(255 / (1 + counts / len(ids) / 3e-4)).astype(np.uint8)
        self.rarities[: len(SPECIAL)] = 0
        attacking = [id for bag in chain(*self.attacks) for ids in bag.passages for id in ids]
        self.neighbours = nearest(vectors.short, np.union1d(np.argsort(-counts)[:8000], attacking))

    @property
    def troubles(self) -> list[np.ndarray]:
        return [pool.trouble for pool in self.pools]

    @troubles.setter
    def troubles(self, troubles: list[np.ndarray]) -> None:
        for pool, trouble in zip(self.pools, troubles, strict=True):
            pool.trouble = trouble

    def bags(
        self, sources: list[str], shares: Shares, chance: np.random.Generator
    ) -> Iterator[Bag]:
        """Without end. The attacks are the written ones, and those of the sources."""

        def shuffled(bags: list[Bag]) -> Iterator[Bag]:
            while True:
                yield from (bags[i] for i in chance.permutation(len(bags)))

        sizes = np.array([max(len(self.sources[source]), LEAST_SIZE) ** 0.5 for source in sources])
        attacks = np.array([*[(1 - SOURCES) / 2] * 2, *SOURCES * sizes / sizes.sum()])
        odds = [*attacks / attacks.sum() * shares.attacks, *[shares.asks / 2] * 2, *shares[2:]]
        lists = [*self.attacks, *(self.sources[s] for s in sources), *self.asks, self.prompts]
        streams = [*map(shuffled, lists), *(pool.draw(chance) for pool in self.pools)]
        while True:
            yield from (next(streams[i]) for i in chance.choice(len(streams), 1000, p=odds))

    def vary(
        self, ids: np.ndarray, owners: np.ndarray, rates: list[float], chance: np.random.Generator
    ) -> np.ndarray:
        """Swap pieces for their neighbours, at one of the rates in each passage."""
        swapped = chance.random(len(ids)) < chance.choice(rates, owners.max() + 1)[owners]
        others = self.neighbours[ids, chance.integers(NEIGHBOURS, size=len(ids))]
        return np.where(swapped, others, ids)
