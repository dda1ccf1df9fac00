"""What a labelled set scores when training starts from given weights, or from none. Each runs on one core."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from common import ENVIRONMENT
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class _Task:
    config: Path
    train: Path
    dev: Path
    seeds: int


@dataclass(frozen=True)
class Evaluate(_Task):
    """As `nlp-pretrain evaluate` scores."""

    steps: int

    def __str__(self) -> str:
        return f"evaluate --steps {self.steps} --seeds {self.seeds}"

    def __call__(self, weights: Path | None) -> dict[str, float]:
        from nlp_pretrain.config.handoff import training_config
        from nlp_pretrain.config.load import load_training_settings
        from nlp_pretrain.config.pipeline import build_pipeline
        from nlp_pretrain.engines.device import use_device
        from nlp_pretrain.evaluation.dev_set import DevSet
        from nlp_pretrain.evaluation.finetune import finetune, read_examples

        settings, _ = load_training_settings(self.config, {"paths.train": self.train, "paths.dev": self.dev})
        with use_device(-1, None), threadpool_limits(1):
            config = training_config(settings, build_pipeline(settings), weights or Path())
            config["paths"]["init_tok2vec"] = str(weights) if weights else None
            nlp, train, examples = read_examples(config, -1)
            dev = DevSet(nlp, examples, train)
            runs = [finetune(config, dev, seed=seed, steps=self.steps, gpu_id=-1).scores for seed in range(self.seeds)]
        return {metric: round(mean(run[metric] for run in runs), 2) for metric in runs[0]}


@dataclass(frozen=True)
class Script(_Task):
    """score with `python SCRIPT WEIGHTS|none --config C --train T --dev D --seeds N`, which prints a JSON object"""

    path: Path

    def __str__(self) -> str:
        return f"{self.path.name} --seeds {self.seeds}"

    def __call__(self, weights: Path | None) -> dict[str, float]:
        options = ["--config", self.config, "--train", self.train, "--dev", self.dev, "--seeds", self.seeds]
        command = [sys.executable, *map(str, [self.path, weights or "none", *options])]
        output = subprocess.check_output(command, env=ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"})
        return json.loads(output.splitlines()[-1])
