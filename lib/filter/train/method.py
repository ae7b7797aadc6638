"""The method. A long first stage sees only the written attacks, and a short second adds more."""

import hashlib
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import corpus
import encoder
import fit
import grammar
import jax.numpy as jnp
import network
import numpy as np
import stored
import tune
import vocabulary
from cascade import Calibration, Judges
from network import CAREFUL, QUICK
from reader import Reader
from sampling import Sampler
from writer import Writer

# Steps in each round. After one, the harmless passages that are got wrong are looked for again.
FIRST_NETWORKS, SECOND_NETWORKS = [2000, 2000, 2000], [900]
FIRST_ENCODER, SECOND_ENCODER = [1500, 1500, 1500], 300
RATE, MINED = 2e-4, [16_000, 8_000, 20_000, 30_000]

BRANCHES = 2
"""Each round of the first stage tunes so many encoders, and goes on with their average."""

# A change to one of these modules makes the kept results stale.
CODE = """corpus encoder fit grammar halved method network packages quantise reader sampling stored
    tune vocabulary writer"""

Result = TypeVar("Result")


class Trained(NamedTuple):
    networks: fit.Networks
    encoder: encoder.Weights


class Start(NamedTuple):
    """What a second stage begins with: weights, and each pool's troubles for each of them."""

    trained: Trained
    networks_troubles: list[np.ndarray]
    encoder_troubles: list[np.ndarray]


class Model(NamedTuple):
    rarities: np.ndarray
    networks: fit.Networks
    encoder: encoder.Rounded

    def serialise(self, calibration: Calibration) -> bytes:
        """What follows the vocabulary in a model file."""
        networks = map(network.serialise, (QUICK, CAREFUL), self.networks)
        parts = calibration.serialise(), self.rarities.tobytes(), *networks
        return b"".join(parts) + self.encoder.serialise()


class Method:
    def __init__(self, work: Path, library: Path, pieces: bytes, rows: list[corpus.Row]) -> None:
        self.work, self.library, self.vocabulary = work, library, pieces
        code = [Path(__file__).with_stem(name).read_bytes() for name in CODE.split()]
        examples = [b"\n".join(corpus.examples(label)) for label in corpus.LABELS]
        rules = [path.read_bytes() for path in grammar.FILES]
        self.recipe = b"\0".join([self.vocabulary, *code, *examples, *rules, repr(rows).encode()])
        vectors = vocabulary.vectors(self.vocabulary)
        networks = fit.Networks(network.initial(QUICK, 1), network.initial(CAREFUL, 1))
        self.untrained = Trained(networks, encoder.pretrained())
        rounded = encoder.Rounded.of(self.untrained.encoder, [encoder.Packer().inputs(vectors)])
        self.reader = self.open(Model(np.zeros(len(vectors.short), np.uint8), networks, rounded))
        writer = Writer(self.reader, rows, work)
        self.sampler = Sampler(
            vectors,
            writer.from_examples(),
            writer.from_grammars(),
            corpus.from_rows(self.reader, rows),
            corpus.from_packages(self.reader, work),
        )

    def open(self, model: Model, calibration: Calibration | None = None) -> Reader:
        return Reader.of(
            self.library, self.vocabulary + model.serialise(calibration or Calibration())
        )

    def finish(self, trained: Trained) -> Model:
        rounded = encoder.Rounded.of(trained.encoder, tune.samples(self.sampler))
        return Model(self.sampler.rarities, trained.networks, rounded)

    def judges(self, model: Model) -> Judges:
        table = jnp.asarray(self.sampler.vectors.short)
        return Judges(model.networks, table, model.rarities, self.open(model).encode)

    def mine(self, trained: Trained) -> Start:
        """The encoder's troubles are looked for among the careful network's."""
        fit.mine(trained.networks, self.sampler)
        troubles, reader = self.sampler.troubles, self.open(self.finish(trained))
        for pool, count in zip(self.sampler.pools, MINED, strict=True):
            suspects = np.argsort(-pool.trouble)[:count]
            pool.weigh(
                suspects, np.logaddexp(*reader.encode([pool.passages[i] for i in suspects]).T)
            )
        # It soon has its own by heart, so the network's count for as much.
        both = zip(troubles, self.sampler.troubles, strict=True)
        self.sampler.troubles = [a / a.sum() + b / b.sum() for a, b in both]
        return Start(trained, troubles, self.sampler.troubles)

    def kept(self, name: str, inputs: bytes, make: Callable[[], Result]) -> Result:
        """A result is used again while its inputs, the text and the code are the same."""
        digest = hashlib.sha256(self.recipe + inputs).hexdigest()
        path = self.work / f"{name}-{digest[:16]}.pickle"
        if not path.exists():
            print(f"training {name}", flush=True)
            path.with_suffix(".part").write_bytes(pickle.dumps(make()))
            path.with_suffix(".part").replace(path)
        return cast(Result, pickle.loads(path.read_bytes()))

    def first_networks(self) -> Trained:
        networks = fit.train(self.untrained.networks, self.sampler, [], FIRST_NETWORKS, 3e-3)
        return Trained(networks, encoder.pruned(self.untrained.encoder, tune.samples(self.sampler)))

    def first_round(self, last: Trained, number: int) -> Trained:
        if number:
            self.mine(last)
        else:
            fit.mine(last.networks, self.sampler)
        rates = np.split(np.linspace(RATE, RATE / 10, sum(FIRST_ENCODER)), np.cumsum(FIRST_ENCODER))
        seeds = range(number * BRANCHES + 1, (number + 1) * BRANCHES + 1)
        tuned = [tune.train(last.encoder, self.sampler, [], rates[number], seed) for seed in seeds]
        return Trained(last.networks, tune.average(tuned))

    def first_stage(self) -> Start:
        """It takes only harmless text from the rows."""
        rounds = [self.kept("networks", b"", self.first_networks)]
        for number in range(len(FIRST_ENCODER)):
            train = partial(self.first_round, rounds[-1], number)
            rounds.append(self.kept(f"round-{number}", b"", train))
        # The last round alone is too sure of itself on text that is unlike any it has seen.
        trained = Trained(rounds[0].networks, tune.average([each.encoder for each in rounds[1:]]))
        return self.kept("troubles", b"", partial(self.mine, trained))

    def start_from(self, networks: bytes) -> Start:
        trained = Trained(*stored.weights(networks, self.sampler.vectors))
        return self.kept("troubles", networks, partial(self.mine, trained))

    def second_stage(self, start: Start, sources: list[str]) -> Model:
        def train() -> Model:
            (networks, weights), sampler = start.trained, self.sampler
            sampler.troubles = start.networks_troubles
            networks = fit.train(networks, sampler, sources, SECOND_NETWORKS, 1.5e-3)
            sampler.troubles = start.encoder_troubles
            rates = np.linspace(RATE / 3, 0, SECOND_ENCODER)
            weights = tune.train(weights, sampler, sources, rates, 0)
            return self.finish(Trained(networks, weights))

        head = np.asarray(start.trained.encoder["head"][0]).tobytes()  # which tells starts apart
        return self.kept("second-stage", repr(sources).encode() + head, train)
