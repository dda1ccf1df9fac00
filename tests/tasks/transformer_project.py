import nlp_pretrain

from ..support import Project, make_texts

SMALL = {"run.max_minutes": None, "pretraining.batcher.size": 150, "run.valid_share": 0.1, "run.threads": 1}
SMALL |= {"pretraining.max_epochs": 2, "pretraining.optimizer.learn_rate.peak": 0.01, "run.precision": "fp32"}


class TransformerProject(Project):
    def __init__(self, folder, model):
        super().__init__(folder, make_texts(60))
        nlp_pretrain.init(self.config, source=model, pipeline="tagger,ner", overwrite=True)

    def overrides(self, more=None):
        return super().overrides(SMALL | (more or {}))
