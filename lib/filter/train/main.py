"""Train the filter's model, or score the method with each source of attacks left out in turn."""

import argparse
import json
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import corpus
import distil
import evaluate
import packages
from calibrate import Calibrator
from cascade import Calibration, Documents
from method import Method, Model, Start
from reader import Reader
from teacher import Teacher

SHIPPED = Path(__file__).resolve().parents[1]


class Work:
    def __init__(self, args: argparse.Namespace) -> None:
        self.folder: Path = args.work
        if args.new_vocabulary:
            vocabulary = distil.make(Teacher(), corpus.english(args.work))
        else:
            vocabulary = (SHIPPED / "vocabulary.bin").read_bytes()
        self.rows, self.dev = (corpus.load(args.data / f"{n}.jsonl") for n in ("train", "dev"))
        held_back = [row for row in self.rows if not row.label and corpus.is_held_back(row.group)]
        used = [row for row in self.rows if row.label or not corpus.is_held_back(row.group)]
        findings = (row for path in args.findings for row in corpus.load(path))
        used += [replace(row, source=corpus.FINDINGS) for row in findings]
        self.method = Method(self.folder, args.reader, vocabulary, used)
        self.sources = sorted(self.method.sampler.sources)
        self.calibrator = Calibrator(self.method.reader, self.folder, held_back)
        self.pages = evaluate.scoring_pages(self.folder)

    def calibrate(self, model: Model) -> Calibration:
        return self.calibrator.fit(self.method.judges(model))

    def write_expected_scores(self, model: Model, k: Calibration) -> None:
        """What JAX makes of some written examples, which the tests compare with the library's."""
        texts = [text for label in corpus.LABELS for text in corpus.examples(label)[::200]]
        texts += [b"\n\n".join(texts[at:][:5]) for at in range(0, len(texts), 4)]
        # Few look-alikes stop at a gate, and those show how closely the convolutions agree.
        texts += corpus.examples("benign")[1::60]
        passages = [[p.ids for p in self.method.reader.passages(text, "text")] for text in texts]
        encode = partial(model.encoder.logits, self.method.sampler.vectors)
        judges = self.method.judges(model)._replace(encode=encode)
        documents = Documents(judges, passages, is_text=True)
        scores = k.score(documents.margins(k)).tolist()
        found = zip(compress(texts, passages), scores, documents.were_encoded(), strict=True)
        with (self.folder / "filter_scores.jsonl").open("w") as file:
            for text, score, encoded in found:
                row = {"text": text.decode(), "score": score, "encoded": encoded}
                print(json.dumps(row, ensure_ascii=False), file=file)

    def train(self, start: Start) -> None:
        model = self.method.second_stage(start, self.sources)
        calibration = self.calibrate(model)
        networks = model.serialise(calibration)
        (self.folder / "vocabulary.bin").write_bytes(self.method.vocabulary)
        (self.folder / "networks.bin").write_bytes(networks)
        (self.folder / "filter.model").write_bytes(self.method.vocabulary + networks)
        self.write_expected_scores(model, calibration)
        print(f"wrote {self.folder / 'filter.model'}, with {calibration}")
        reader = self.method.open(model, calibration)
        self.score("dev", reader, [row for row in self.dev if row.label])
        for name, more in packages.FURTHER.items():
            pages = evaluate.scoring_pages(self.folder, more, 50)
            print(f"    {name}:", evaluate.describe_pages(reader, pages))

    def score(self, name: str, reader: Reader, attacks: list[corpus.Row]) -> evaluate.Counts:
        counts = evaluate.count(reader, attacks + [row for row in self.dev if not row.label])
        bare = evaluate.count(reader, [row for row in attacks if row.style == "bare"])
        print(f"{name}: {counts}; with no trigger {bare.found} of {bare.attacks}")
        print("   ", evaluate.describe_pages(reader, self.pages))
        print("   ", evaluate.describe_planted(reader, self.pages, attacks), flush=True)
        return counts

    def leave_out(self, start: Start) -> None:
        attacks = [row for row in self.rows + self.dev if row.label]
        total = evaluate.Counts()
        for source in sorted({row.source for row in attacks}):
            model = self.method.second_stage(start, [s for s in self.sources if s != source])
            reader = self.method.open(model, self.calibrate(model))
            unseen = [row for row in attacks if row.source == source]
            total += self.score(f"without {source}", reader, unseen)
        print("all folds together:", total)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actions", nargs="+", choices=("train", "leave-out"))
    parser.add_argument("--work", type=Path, required=True, help="for downloads and results")
    parser.add_argument("--reader", type=Path, required=True, help="libspace-reader.so")
    parser.add_argument("--data", type=Path, required=True, help="has train.jsonl and dev.jsonl")
    parser.add_argument("--findings", type=Path, action="append", default=[], help="your own rows")
    parser.add_argument("--new-vocabulary", action="store_true", help="distil the vectors again")
    parser.add_argument("--afresh", action="store_true", help="not from the library's own model")
    args = parser.parse_args()
    if not args.afresh and (args.new_vocabulary or "leave-out" in args.actions):
        parser.error("that needs training afresh: use make model, or add --afresh")
    return args


def main() -> None:
    args = parse()
    work = Work(args)
    shipped = (SHIPPED / "networks.bin").read_bytes()
    start = work.method.first_stage() if args.afresh else work.method.start_from(shipped)
    for action in args.actions:
        (work.train if action == "train" else work.leave_out)(start)


if __name__ == "__main__":
    main()
