"""From a few labels and raw text to a pipeline, with an empty cache, scored on labels that the run never sees."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import spacy
from common import ENVIRONMENT, our_command, print_machine, print_table
from spacy.language import Language
from spacy.tokens import DocBin
from spacy.training import Example

from nlp_pretrain.annotation.docs import plain_copy


def score(pipeline: str | Path | Language, test: Path) -> dict[str, float]:
    """With spaCy's scorers, on the test set's own tokens."""
    nlp = pipeline if isinstance(pipeline, Language) else spacy.load(pipeline)
    references = list(DocBin().from_disk(test).get_docs(nlp.vocab))
    scores = nlp.evaluate(Example(plain_copy(doc), doc) for doc in references)
    # The tokens are given, so their scores say nothing.
    kept = {name: value for name, value in scores.items() if not name.startswith(("token_", "speed"))}
    return {name: value for name, value in kept.items() if isinstance(value, float) and value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --train, go to init.")
    parser.add_argument("corpus", type=Path, help="the raw text")
    parser.add_argument("test", type=Path, help="a .spacy file")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--output", type=Path, help="a folder to keep the run in")
    arguments, init_options = parser.parse_known_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch) / "config.cfg"
        output = arguments.output or Path(scratch) / "out"
        subprocess.run([sys.executable, "-m", "nlp_pretrain", "init", config, *init_options], check=True)
        budget = ["--run.max_minutes", arguments.minutes]
        started_at = time.perf_counter()
        subprocess.run(
            our_command(config, output, arguments.corpus, Path(scratch) / "cache", *budget), env=ENVIRONMENT, check=True
        )
        print(f"\nThe command took {time.perf_counter() - started_at:.0f} s.\n")
        summary = json.loads((output / "summary.json").read_bytes())
        stages = summary["stages"] | {"student": summary}
        print_table(
            ["stage", "words", "seconds"],
            ([name, f"{stage['words']:,}", f"{stage['seconds']:.0f}"] for name, stage in stages.items()),
        )
        scores = score(output / "pipeline", arguments.test)
        print()
        print_table(list(scores), [[f"{100 * value:.1f}" for value in scores.values()]])


if __name__ == "__main__":
    main()
