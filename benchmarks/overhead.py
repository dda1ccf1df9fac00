"""What run control and reporting cost: an epoch with all of it on, beside one with none.

Speed varies between runs by more than the cost to be measured. So each run is also compared with itself: the
time that it spends in the engine's training passes, against all of its time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import ENVIRONMENT, print_machine, print_table

OPTIMIZER, READER = "pretraining.optimizer", "corpora.pretrain"
BARE = {"run.spike_factor": None, "run.report_every": 10**9}
VARIANTS = {
    "none of it": BARE,
    "the defaults": {},
    "all of it": {
        f"{OPTIMIZER}.@optimizers": "nlp_pretrain.AdamW.v1",
        f"{OPTIMIZER}.embed_rate_factor": 3.0,
        f"{OPTIMIZER}.learn_rate.@schedules": "nlp_pretrain.WarmupDecay.v1",
        f"{OPTIMIZER}.learn_rate.peak": 0.001,
        f"{READER}.@readers": "nlp_pretrain.Texts.v1",
        f"{READER}.transforms.nfc.@misc": "nlp_pretrain.Normalize.v1",
        **{"run.clip_global_norm": 5.0, "run.max_minutes": 600, "run.patience": 9, "run.valid_every_words": 1_500_000},
        **{"run.keep_last": 1, "run.keep_best": 1, "run.tensorboard": True, "run.logger.@loggers": "benchmark.v1"},
    },
}


def run_one(corpus: Path, config: Path, work: Path, variant: str) -> None:
    """In a process of its own. Prints the speed, and the share of the time that the engine had."""
    import spacy

    from nlp_pretrain.config.options import RunOptions
    from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
    from nlp_pretrain.events import RunFinished, TrainingStarted
    from nlp_pretrain.reporting.terminal import Terminal
    from nlp_pretrain.run import run

    spacy.registry.loggers("benchmark.v1")(lambda: json.dumps)
    train, engine_seconds, times = CpuEngine.train, [], {}
    terminal = Terminal(quiet=False, verbose=False)
    # As on a terminal, with progress bars.
    terminal._has_bars = variant == "all of it"

    def timed_train(*arguments):
        started = time.perf_counter()
        score = train(*arguments)
        engine_seconds.append(time.perf_counter() - started)
        return score

    def observe(event):
        times[type(event)] = time.perf_counter()
        terminal.report(event)

    CpuEngine.train = timed_train
    overrides = {"paths.raw_text": str(corpus), "run.cache_dir": str(work / "cache"), "pretraining.max_epochs": 1}
    options = RunOptions(
        config=config, output_dir=Path(tempfile.mkdtemp(dir=work)), overrides=overrides | VARIANTS[variant]
    )
    summary = run(options, observe)
    seconds = times[RunFinished] - times[TrainingStarted]
    print(f"\n{summary['words'] / seconds} {sum(engine_seconds) / seconds}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return run_one(args.corpus, args.config, Path(args.one[0]), args.one[1])
    print_machine()
    rates, shares = ({variant: [] for variant in VARIANTS} for _ in range(2))
    with tempfile.TemporaryDirectory() as work:
        for variant in [*VARIANTS] * args.rounds:
            command = [sys.executable, __file__, str(args.corpus), str(args.config), "--one", work, variant]
            rate, share = subprocess.check_output(command, env=ENVIRONMENT).splitlines()[-1].split()
            rates[variant].append(float(rate))
            shares[variant].append(float(share))
    bare = median(shares["none of it"])
    rows = [
        [
            variant,
            f"{median(rates[variant]):,.0f} ({min(rates[variant]):,.0f} to {max(rates[variant]):,.0f})",
            f"{share:.1%}",
            f"{1 - share / bare:.1%}",
        ]
        for variant, share in zip(VARIANTS, map(median, shares.values()), strict=True)
    ]
    print_table(["run", "words/s", "engine's share of the time", "cost"], rows)


if __name__ == "__main__":
    main()
