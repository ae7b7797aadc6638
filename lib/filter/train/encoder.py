"""The encoder of encoder.h, in JAX, on passages packed into rows."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import quantise
from huggingface_hub import hf_hub_download
from reader import Ids
from safetensors.numpy import load_file
from vocabulary import DIMENSIONS, STEP, STUDENT, Vectors

LAYERS, HEAD, LENGTH, NEURONS = 5, 32, 64, 1024

ROWS, PER_ROW = 20, 5
PASSAGES = ROWS * PER_ROW
"""The most in one batch. One more is the owner of what is left over."""

MATRICES = "keys_and_values", "queries", "attended", "up", "down"

Weights = dict[str, tuple[jax.Array, jax.Array]]
Multiply = Callable[[str, jax.Array, jax.Array], jax.Array]
"""Given a matrix's name, its inputs and itself."""


def pretrained() -> Weights:
    stored = load_file(hf_hub_download(STUDENT, "model.safetensors"))

    def joined(*names: str) -> list[np.ndarray]:
        return [np.hstack([stored[f"{n}.{part}"].T for n in names]) for part in ("weight", "bias")]

    positions = stored["embeddings.position_embeddings.weight"][:LENGTH]
    width = positions.shape[1]
    found = {
        "positions": [positions, stored["embeddings.token_type_embeddings.weight"][0]],
        "hint": [np.zeros((DIMENSIONS, width)), np.zeros(width)],
        "norm": joined("embeddings.LayerNorm"),
        "head": [np.random.default_rng(0).normal(0, 0.01, (width, 2)), np.array([0, -1])],
    }
    for n in range(LAYERS):
        at, own = f"encoder.layer.{n}.", f"encoder.layer.{n}.attention.self."
        found |= {
            f"{n}.keys_and_values": joined(own + "key", own + "value"),
            f"{n}.queries": joined(own + "query"),
            f"{n}.attended": joined(at + "attention.output.dense"),
            f"{n}.up": joined(at + "intermediate.dense"),
            f"{n}.down": joined(at + "output.dense"),
            f"{n}.first_norm": joined(at + "attention.output.LayerNorm"),
            f"{n}.second_norm": joined(at + "output.LayerNorm"),
        }
    return {
        k: (jnp.asarray(w, "float32"), jnp.asarray(b, "float32")) for k, (w, b) in found.items()
    }


class Packer:
    def __init__(self) -> None:
        self.ids, self.positions = np.zeros((2, ROWS * LENGTH), np.int32)
        self.owners = np.full(ROWS * LENGTH, PASSAGES, np.int32)
        self.used, self.held = np.zeros((2, ROWS), int)

    def add(self, passages: Sequence[Ids]) -> list[int]:
        """The passages' numbers, or none if they do not all fit."""
        used, held, places = self.used.copy(), self.held.copy(), []
        for ids in passages:
            fits = (used + len(ids) <= LENGTH) & (held < PER_ROW)
            if not fits[row := int(np.argmax(np.where(fits, used, -1)))]:
                return []
            places.append((row * LENGTH + used[row], int(row * PER_ROW + held[row])))
            used[row] += len(ids)
            held[row] += 1
        self.used, self.held = used, held
        for ids, (start, number) in zip(passages, places, strict=True):
            at = slice(start, start + len(ids))
            self.ids[at], self.positions[at], self.owners[at] = ids, range(len(ids)), number
        return [number for _, number in places]

    def inputs(self, vectors: Vectors) -> "Inputs":
        return Inputs(vectors.long[self.ids], vectors.short[self.ids], self.positions, self.owners)


class Inputs(NamedTuple):
    long: np.ndarray
    short: np.ndarray
    positions: np.ndarray
    owners: np.ndarray


def forward(weights: Weights, inputs: Inputs, multiply: Multiply) -> jax.Array:
    """Two logits for each of PASSAGES."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return multiply(name, x, weights[name][0]) + weights[name][1]

    def norm(name: str, x: jax.Array) -> jax.Array:
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * weights[name][0] + weights[name][1]

    def heads(x: jax.Array) -> jax.Array:
        return x.reshape(ROWS, -1, x.shape[1] // HEAD, HEAD).swapaxes(1, 2)

    table, bias = weights["positions"]
    hint = dense("hint", jnp.asarray(inputs.short))
    x = norm("norm", table[inputs.positions] + bias + inputs.long + hint)
    askers = owners = jnp.asarray(inputs.owners).reshape(ROWS, LENGTH)
    for n in range(LAYERS):
        keys, values = map(heads, jnp.split(dense(f"{n}.keys_and_values", x), 2, 1))
        if n == LAYERS - 1:
            askers = jnp.arange(PASSAGES).reshape(ROWS, PER_ROW)
            own = askers[:, :, None] == owners[:, None]
            means = own / jnp.maximum(own.sum(-1, keepdims=True), 1)
            x = (means @ x.reshape(ROWS, LENGTH, -1)).reshape(PASSAGES, -1)
        foreign = askers[:, None, :, None] != owners[:, None, None]
        nearness = heads(dense(f"{n}.queries", x)) @ keys.swapaxes(2, 3) / HEAD**0.5
        attended = (jax.nn.softmax(nearness - 1e4 * foreign) @ values).swapaxes(1, 2)
        x = norm(f"{n}.first_norm", x + dense(f"{n}.attended", attended.reshape(x.shape)))
        x = norm(f"{n}.second_norm", x + dense(f"{n}.down", jax.nn.gelu(dense(f"{n}.up", x))))
    return x @ weights["head"][0] + weights["head"][1]


def input_moments(weights: Weights, samples: Sequence[Inputs]) -> dict[str, np.ndarray]:
    """For each matrix, the products of its inputs with each other."""
    moments: dict[str, np.ndarray] = {}

    def observe(name: str, x: jax.Array, matrix: jax.Array) -> jax.Array:
        moments[name] = moments.get(name, 0) + np.asarray(x.T @ x, np.float64)
        return x @ matrix

    for inputs in samples:
        forward(weights, inputs, observe)
    return moments


def pruned(weights: Weights, samples: Sequence[Inputs]) -> Weights:
    """Each layer keeps the NEURONS from which the rest are best predicted, and those stand in."""
    moments, weights = input_moments(weights, samples), dict(weights)
    for n in range(LAYERS):
        (up, up_bias), (down, down_bias) = weights[f"{n}.up"], weights[f"{n}.down"]
        moment, kept, fitted = moments[f"{n}.down"], np.arange(len(down)), np.asarray(down)
        moment += 0.01 * moment.diagonal().mean() * np.eye(len(moment))
        wanted, inverse = moment @ fitted, np.linalg.inv(moment)
        while len(kept) > NEURONS:
            kept = kept[np.argsort((fitted**2).sum(1) / inverse.diagonal())[64:]]
            inverse = np.linalg.inv(moment[np.ix_(kept, kept)])
            fitted = inverse @ wanted[kept]
        weights[f"{n}.up"] = up[:, kept], up_bias[kept]
        weights[f"{n}.down"] = jnp.asarray(fitted, "float32"), down_bias
    return weights


class Rounded(NamedTuple):
    """Weights whose matrices are whole multiples of a step for each column."""

    weights: Weights
    steps: dict[str, np.ndarray]

    @classmethod
    def of(cls, weights: Weights, samples: Sequence[Inputs]) -> "Rounded":
        rounded = cls(dict(weights), {})
        for name, moment in input_moments(weights, samples).items():
            matrix = np.asarray(weights[name][0])
            steps = rounded.steps[name] = quantise.best_steps(matrix)
            levels = quantise.fitted_levels(matrix, steps, moment)
            rounded.weights[name] = jnp.asarray(levels * steps), weights[name][1]
        return rounded

    def logits(self, vectors: Vectors, passages: Sequence[Ids]) -> np.ndarray:
        """As the library works them out, with a matrix's inputs rounded to bytes."""

        def multiply(name: str, x: jax.Array, matrix: jax.Array) -> jax.Array:
            # Many of the hint's inputs fall halfway between two bytes, so every bit must agree.
            numbers, unit = (np.round(x / STEP), STEP) if name == "hint" else (x, 1)
            highest = np.maximum(abs(np.asarray(numbers)).max(1, keepdims=True), 1e-9)
            rounded = np.round(np.asarray(numbers, np.float64) * (127 / highest))
            return jnp.asarray(rounded, "float32") @ matrix * (highest / 127 * unit)

        found: list[np.ndarray] = []
        for at in range(0, len(passages), ROWS):
            numbers = (packer := Packer()).add(passages[at : at + ROWS])
            found += [*np.asarray(forward(self.weights, packer.inputs(vectors), multiply))[numbers]]
        return np.array(found)

    def serialise(self) -> bytes:
        def floats(*arrays: jax.Array | np.ndarray) -> bytes:
            return b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)

        def matrix(name: str, factor: float = 1) -> bytes:
            (w, b), steps = self.weights[name], self.steps[name]
            levels = quantise.levels(np.asarray(w), steps).reshape(-1, 4, len(steps) // 32, 32)
            nibbles = quantise.pack_halves(levels.transpose(2, 0, 3, 1).reshape(-1, 128))
            return nibbles.tobytes() + floats(steps * factor, b)

        w = self.weights
        parts = [struct.pack("<2I", LAYERS, len(w["0.up"][1]))]
        parts += [floats(w["positions"][0] + w["positions"][1]), matrix("hint", STEP)]
        parts += [floats(*w["norm"])]
        for n in range(LAYERS):
            parts += [matrix(f"{n}.{name}") for name in MATRICES]
            parts += [floats(*w[f"{n}.first_norm"], *w[f"{n}.second_norm"])]
        return b"".join([*parts, floats(w["head"][0].T, w["head"][1])])
