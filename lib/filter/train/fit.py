"""Training both convolutional networks. The quick one learns from the careful one too."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from corpus import Bag
from network import CAREFUL, PASSAGES, PIECES, QUICK, Weights, batches, forward, logits, pack
from reader import Ids
from sampling import Sampler, Shares

NOISE, DROPOUT, AVERAGING, SUSPECTS = 0.7, 0.15, 0.995, 40_000
SWAPS = [0, 0.1, 0.1, 0.5]
SHARES = Shares(
    attacks=0.3,
    asks=0.05,
    prompts=0,
    look_alikes=0.08,
    made_look_alikes=0.06,
    shared=0.16,
    ordinary=0.35,
)


class Networks(NamedTuple):
    quick: Weights
    careful: Weights


OPTIMISER = optax.chain(
    optax.clip_by_global_norm(1), optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(0.08)
)


def bag_loss(
    passage_logits: jax.Array, bags: jax.Array, targets: jax.Array, weights: jax.Array
) -> jax.Array:
    odds = jax.ops.segment_sum(jnp.exp(jnp.clip(passage_logits, -30, 30)), bags, PASSAGES, True)
    losses = optax.sigmoid_binary_cross_entropy(jnp.log(odds + 1e-12), targets)
    return jnp.asarray((losses * weights).sum() / weights.sum())


@jax.jit
def step(
    state: tuple[Networks, Any, Networks],
    vectors: jax.Array,
    owners: jax.Array,
    kept: jax.Array,
    bags: jax.Array,
    labels: jax.Array,
    rate: float,
) -> tuple[Networks, Any, Networks]:
    weights = jnp.where(labels >= 0, 1.0, 0)
    targets = jnp.where(labels == 1, 1.0, 0)

    def loss(networks: Networks) -> jax.Array:
        careful = forward(CAREFUL, networks.careful, vectors, owners, kept)
        quick = forward(QUICK, networks.quick, vectors, owners)
        # The quick one should pass on whatever gives the careful one pause.
        hints = jax.nn.sigmoid(jax.lax.stop_gradient(careful) / 1.5 + 1)
        copying = (optax.sigmoid_binary_cross_entropy(quick, hints) * (labels[bags] >= 0)).mean()
        return jnp.asarray(
            bag_loss(careful, bags, targets, weights)
            + 0.3 * bag_loss(quick, bags, targets, weights)
            + copying
        )

    networks, moments, average = state
    updates, moments = OPTIMISER.update(jax.grad(loss)(networks), moments, networks)
    networks = jax.tree.map(lambda w, update: w - rate * update, networks, updates)
    return networks, moments, optax.incremental_update(networks, average, 1 - AVERAGING)


def batch(sampler: Sampler, bags: Iterator[Bag], chance: np.random.Generator) -> list[np.ndarray]:
    passages: list[Ids] = []
    bag_of, labels = np.full(PASSAGES, PASSAGES - 1, np.int32), np.full(PASSAGES, -1, np.int32)
    used = 0
    for number, bag in enumerate(bags):
        used += sum(map(len, bag.passages))
        if used >= PIECES or len(passages) + len(bag.passages) >= PASSAGES:
            break
        bag_of[len(passages) : len(passages) + len(bag.passages)] = number
        labels[number] = bag.verdicts.planted
        passages += bag.passages
    ids, owners = pack(passages)
    vectors = sampler.vectors.short[sampler.vary(ids, owners, SWAPS, chance)]
    vectors *= chance.random((PIECES, 1)) > 0.04
    vectors += (chance.random(vectors.shape, np.float32) - 0.5) * NOISE
    kept = chance.random((PASSAGES, 2 * CAREFUL.width), np.float32) > DROPOUT
    return [vectors, owners, kept / np.float32(1 - DROPOUT), bag_of, labels]


def mine(networks: Networks, sampler: Sampler) -> None:
    table = jnp.asarray(sampler.vectors.short)
    for pool in sampler.pools:
        suspects = np.argsort(-logits(QUICK, networks.quick, table, pool.packed))[:SUSPECTS]
        packed = list(batches([pool.passages[i] for i in suspects]))
        pool.weigh(suspects, logits(CAREFUL, networks.careful, table, packed))


def train(
    networks: Networks, sampler: Sampler, sources: list[str], rounds: list[int], peak_rate: float
) -> Networks:
    """The pools are mined again between rounds."""
    chance, done = np.random.default_rng(3), 0
    state = networks, OPTIMISER.init(networks), networks
    for steps in rounds:
        if done:
            mine(state[2], sampler)
        bags = sampler.bags(sources, SHARES, chance)
        for at in range(done, done + steps):
            rate = peak_rate * min((at + 1) / 60, 1, 1.6 - 1.5 * at / sum(rounds))
            state = step(state, *batch(sampler, bags, chance), rate)
        done += steps
    return state[2]
