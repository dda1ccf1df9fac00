"""What `suggest` is worth. A pool of raw texts with their true labels stands in for the person.

For each seed, the labels are doubled by `suggest` and at random, and stock spaCy scores the runs on the test set.
With --mistakes, 100 of 2,000 of the pool's texts get a wrong label, and it counts those among the 100 most suspect.
"""

import argparse
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import spacy
import srsly
from common import print_machine, print_table
from pipelines import score
from spacy.tokens import Doc, DocBin, Span

import nlp_pretrain

N_LABELLED, N_WRONG = 2000, 100


def run(args: argparse.Namespace, folder: Path, train: list[Path], seed: int, words: int) -> Path:
    config = nlp_pretrain.init(folder.with_suffix(".cfg"), train=train, teacher=args.teacher, overwrite=True)
    settings = {"paths.raw_text": args.corpus, "run.cache_dir": args.cache or folder.with_name("cache")}
    settings |= {"system.seed": seed, "run.max_words": words, "run.student.pretrain_words": args.pretrain_words}
    nlp_pretrain.pretrain(config, folder, overrides=settings | {"run.threads": args.threads}, overwrite=True)
    return folder


def save(docs: list[Doc], path: Path) -> Path:
    DocBin(docs=docs).to_disk(path)
    return path


def suggested(folder: Path, **options: object) -> tuple[list[dict], float]:
    started_at = time.perf_counter()
    nlp_pretrain.suggest(folder, path := folder.with_suffix(".jsonl"), overwrite=True, **options)
    return list(srsly.read_jsonl(path)), time.perf_counter() - started_at


def next_labels(args: argparse.Namespace, pool: list[Doc], work: Path, seed: int) -> dict[str, float]:
    first = run(args, work / "first", [args.train], seed, args.words)
    count = len(DocBin().from_disk(args.train))
    srsly.write_jsonl(texts := work / "pool.jsonl", ({"text": doc.text, "n": n} for n, doc in enumerate(pool)))
    chosen = {"random": random.Random(seed).sample(pool, count)}
    for name, size in (("half as many suggested", count // 2), ("suggested", count)):
        records, seconds = suggested(first, n=size, texts=texts)
        chosen[name] = [pool[record["n"]] for record in records]
    folders = {"first": first} | {
        name: run(args, work / name, [args.train, save(docs, work / "more.spacy")], seed, args.words)
        for name, docs in chosen.items()
    }
    scores = {name: 100 * score(each / "pipeline", args.test)[args.metric] for name, each in folders.items()}
    return scores | {"seconds of suggest": seconds}


def spoil(doc: Doc, draws: random.Random) -> None:
    """Another category, or else an entity is dropped, or moved by a token."""
    if doc.cats:
        wrong = draws.choice([name for name, value in doc.cats.items() if not value])
        doc.cats = {name: float(name == wrong) for name in doc.cats}
        return
    spans = list(doc.ents)
    old = spans.pop(draws.randrange(len(spans)))
    start, end = (each + shift for shift in [draws.choice([-1, 1])] for each in (old.start, old.end))
    if draws.random() < 0.5 and start >= 0 and end <= len(doc) and all(s.end <= start or end <= s.start for s in spans):
        spans.append(Span(doc, start, end, old.label_))
    doc.set_ents(spans)


def mistakes(args: argparse.Namespace, pool: list[Doc], work: Path, seed: int) -> dict[str, float]:
    draws = random.Random(seed)
    docs = [doc.copy() for doc in draws.sample(pool, N_LABELLED)]
    wrong = draws.sample([index for index, doc in enumerate(docs) if doc.cats or doc.ents], N_WRONG)
    for index in wrong:
        spoil(docs[index], draws)
    # The student has no part in the judging, so its training can be short.
    folder = run(args, work / "spoilt", [save(docs, work / "spoilt.spacy")], seed, 30_000)
    records, seconds = suggested(folder, n=N_WRONG, mistakes=True)
    return {"found": len({record["line"] - 1 for record in records} & set(wrong)), "seconds of suggest": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the raw text")
    parser.add_argument("pool", type=Path, help="a .spacy file of raw texts with their true labels")
    parser.add_argument("--train", type=Path, help="a .spacy file")
    parser.add_argument("--test", type=Path, help="a .spacy file")
    parser.add_argument("--metric", default="cats_macro_f")
    parser.add_argument("--mistakes", action="store_true")
    parser.add_argument("--teacher")
    parser.add_argument("--words", type=int, default=1_000_000, help="the student's, in each run")
    parser.add_argument("--pretrain-words", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--cache", type=os.path.abspath)
    args = parser.parse_args()
    print_machine()
    pool = list({doc.text: doc for doc in DocBin().from_disk(args.pool).get_docs(spacy.blank("en").vocab)}.values())
    with tempfile.TemporaryDirectory() as work:
        rows = [(mistakes if args.mistakes else next_labels)(args, pool, Path(work), seed) for seed in args.seeds]
    by_name = {name: [row[name] for row in rows] for name in rows[0]}
    print_table(
        ["", "mean", "by seed"],
        ([name, f"{np.mean(own):.1f}", ", ".join(f"{each:.1f}" for each in own)] for name, own in by_name.items()),
    )


if __name__ == "__main__":
    main()
