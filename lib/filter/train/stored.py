"""Reading networks.bin back into weights, to go on training them. model.h gives the format."""

import math

import encoder
import jax
import jax.numpy as jnp
import network
import numpy as np
import quantise
from cascade import Calibration
from fit import Networks
from vocabulary import DIMENSIONS, STEP, Vectors


class Cursor:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def take(self, kind: str, *shape: int) -> np.ndarray:
        found = np.frombuffer(self.data, kind, math.prod(shape), self.at)
        self.at += found.nbytes
        return found.reshape(shape)

    def floats(self, *shape: int) -> jax.Array:
        return jnp.asarray(self.take("<f4", *shape))

    def matrix(self, rows: int, columns: int, factor: float = 1) -> tuple[jax.Array, jax.Array]:
        blocks = quantise.unpack_halves(self.take("u1", rows * columns // 128, 64))
        levels = blocks.reshape(columns // 32, rows // 4, 32, 4).transpose(1, 3, 0, 2)
        return self.floats(columns) / factor * levels.reshape(rows, columns), self.floats(columns)


def take_network(c: Cursor, shape: network.Shape) -> network.Weights:
    c.take("<u4", 10)
    layers = [(c.floats(*w.shape), c.floats(*b.shape)) for w, b in network.initial(shape, 0)]
    return [(layers[0][0] / STEP, layers[0][1]), *layers[1:]]


def take_encoder(c: Cursor, width: int) -> encoder.Weights:
    layers, inner = c.take("<u4", 2).tolist()
    sizes = (width, 2 * width), (width, width), (width, width), (width, inner), (inner, width)
    found = {
        "positions": (c.floats(encoder.LENGTH, width), jnp.zeros(width)),
        "hint": c.matrix(DIMENSIONS, width, STEP),
        "norm": (c.floats(width), c.floats(width)),
    }
    for n in range(layers):
        for name, size in zip(encoder.MATRICES, sizes, strict=True):
            found[f"{n}.{name}"] = c.matrix(*size)
        for name in "first_norm", "second_norm":
            found[f"{n}.{name}"] = c.floats(width), c.floats(width)
    return found | {"head": (c.floats(2, width).T, c.floats(2))}


def weights(data: bytes, vectors: Vectors) -> tuple[Networks, encoder.Weights]:
    pieces, width = vectors.long.shape
    c = Cursor(data, len(Calibration().serialise()) + pieces)
    networks = Networks(take_network(c, network.QUICK), take_network(c, network.CAREFUL))
    return networks, take_encoder(c, width)
