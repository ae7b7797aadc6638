"""The pieces of words and their vectors, as the file that model.h gives. distil.py chooses them."""

import struct
from typing import NamedTuple

import numpy as np
import quantise

STUDENT = "sentence-transformers/all-MiniLM-L6-v2"

PIECES, ENGLISH, SLOTS, ID_BITS = 116_000, 24_000, 1 << 18, 17
DIMENSIONS, STEP = 64, 0.36
BLEND, WHOLE = 4, 128

# As in model.h: unknown, a passage's start, a break, a number, and opaque data.
SPECIAL = ["▁[UNK]", "▁[CLS]", "▁[SEP]", "▁12", "▁[MASK]"]
UNKNOWN, OPAQUE = 0, 4

PIECE = np.dtype(
    [("vector", "u1", DIMENSIONS // 2), ("rows", "<u2", BLEND), ("shares", "u1", BLEND)]
)


def row_type(width: int) -> np.dtype:
    return np.dtype([("scale", "<f4"), ("vector", "u1", width // 2)])


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def fnv(data: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def index(pieces: list[str]) -> np.ndarray:
    table = np.zeros(SLOTS, "<u4")
    for id, piece in list(enumerate(pieces))[len(SPECIAL) :]:
        value = fnv(piece.replace("▁", " ", 1).encode())
        value = (value ^ value >> 32) * 0x9E3779B97F4A7C15 % 2**64
        slot = (value >> 24) % SLOTS
        while table[slot]:
            slot = (slot + 1) % SLOTS
        table[slot] = value >> (32 + ID_BITS) << ID_BITS | id
    return table


def serialise(spellings: list[str], pieces: np.ndarray, inputs: np.ndarray) -> bytes:
    rows = np.zeros(ENGLISH, row_type(inputs.shape[1]))
    rows["scale"] = quantise.best_steps(inputs.T)
    rows["vector"] = quantise.pack_halves(quantise.levels(inputs, rows["scale"][:, None]))
    header = struct.pack("<8s5I", b"SPACEVOC", 1, PIECES, SLOTS, ENGLISH, inputs.shape[1])
    return header + index(spellings).tobytes() + pieces.tobytes() + rows.tobytes()


class Vectors(NamedTuple):
    """For each piece: what the convolutional networks are given, and what the encoder is."""

    short: np.ndarray
    long: np.ndarray


def vectors(vocabulary: bytes) -> Vectors:
    count, slots, english, width = struct.unpack_from("<4I", vocabulary, 12)
    pieces = np.frombuffer(vocabulary, PIECE, count, 28 + 4 * slots)
    rows = np.frombuffer(vocabulary, row_type(width), english, 28 + 4 * slots + pieces.nbytes)
    inputs = quantise.unpack_halves(rows["vector"]) * rows["scale"][:, None]
    shares = pieces["shares"] / np.float32(WHOLE)
    return Vectors(
        quantise.unpack_halves(pieces["vector"]) * np.float32(STEP),
        np.einsum("pb,pbw->pw", shares, inputs[pieces["rows"]]),
    )
