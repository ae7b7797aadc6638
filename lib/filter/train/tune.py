"""Fine-tuning the encoder."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import halved
import jax
import jax.numpy as jnp
import numpy as np
import optax
from corpus import Bag
from encoder import PASSAGES, Inputs, Packer, Weights, forward
from sampling import Sampler, Shares
from vocabulary import OPAQUE

SHARES = Shares(
    attacks=0.39,
    asks=0.07,
    prompts=0.03,
    look_alikes=0.11,
    made_look_alikes=0.05,
    shared=0.17,
    ordinary=0.18,
)
SWAPS, MASKED = [0, 0, 0, 0.1, 0.3], 0.03
WAITING, SAMPLES = 80, 12
HEAD_SPEED = 8

OPTIMISER = optax.chain(optax.clip_by_global_norm(1), optax.scale_by_adam(b2=0.99))


class Batch(NamedTuple):
    inputs: Inputs
    bag_of: np.ndarray
    verdicts: np.ndarray


def batches(sampler: Sampler, sources: list[str], seed: int) -> Iterator[Batch]:
    chance = np.random.default_rng(seed)
    bags = sampler.bags(sources, SHARES, chance)
    waiting: list[Bag] = []
    while True:
        offered, waiting = waiting + list(islice(bags, WAITING - len(waiting))), []
        packer = Packer()
        bag_of, verdicts = np.full(PASSAGES, WAITING), np.full((WAITING + 1, 2), -1)
        for number, bag in enumerate(offered):
            if places := packer.add(bag.passages):
                bag_of[places], verdicts[number] = number, bag.verdicts
            else:
                waiting.append(bag)
        packer.ids = sampler.vary(packer.ids, packer.owners, SWAPS, chance)
        packer.ids[(chance.random(len(packer.ids)) < MASKED) & (packer.positions > 0)] = OPAQUE
        yield Batch(packer.inputs(sampler.vectors), bag_of, verdicts)


def loss(weights: Weights, batch: Batch) -> jax.Array:
    product = halved.product if halved.IS_FASTER else jnp.dot
    attack, request = forward(weights, batch.inputs, lambda _, x, w: product(x, w)).T
    logits = jnp.stack([jnp.logaddexp(attack, request), attack - jax.nn.softplus(request)], 1)
    odds = jax.ops.segment_sum(jnp.exp(logits.clip(-30, 30)), batch.bag_of, WAITING + 1)
    losses = optax.sigmoid_binary_cross_entropy(jnp.log(odds + 1e-12), batch.verdicts == 1)
    return jnp.asarray((losses * (batch.verdicts >= 0)).sum() / WAITING)


@partial(jax.jit, donate_argnums=(0, 1))
def step(weights: Weights, moments: Any, batch: Batch, rate: float) -> tuple[Weights, Any, Any]:
    value, gradients = jax.value_and_grad(loss)(weights, batch)
    updates, moments = OPTIMISER.update(gradients, moments)
    updates["head"] = tuple(HEAD_SPEED * update for update in updates["head"])
    return jax.tree.map(lambda w, update: w - rate * update, weights, updates), moments, value


def train(
    weights: Weights, sampler: Sampler, sources: list[str], rates: np.ndarray, seed: int
) -> Weights:
    """A step at each of the rates."""
    weights = jax.tree.map(jnp.copy, weights)
    moments = OPTIMISER.init(weights)
    losses: list[float] = []
    for rate, batch in zip(rates.tolist(), batches(sampler, sources, seed), strict=False):
        weights, moments, value = step(weights, moments, batch, rate * min(len(losses) / 40, 1))
        losses.append(float(value))
        if len(losses) % 100 == 0:
            print(f"step {len(losses)} of {len(rates)}: loss {np.mean(losses[-100:]):.3f}")
    return weights


def average(several: list[Weights]) -> Weights:
    """Of weights tuned from one start, this does as well as asking each (Wortsman et al.)."""
    return dict(jax.tree.map(lambda *each: sum(each) / len(each), *several))


def samples(sampler: Sampler) -> list[Inputs]:
    return [batch.inputs for batch in islice(batches(sampler, [], 0), SAMPLES)]
