"""Runs with a teacher, and runs that adapt a trained pipeline."""

import re
import sys
from types import SimpleNamespace

import pytest
import spacy
from spacy.cli.package import generate_readme
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example

from nlp_pretrain import ConfigError, InputError, PretrainError
from nlp_pretrain.annotation import kind_named, segments
from nlp_pretrain.commands.stored_run import open_run
from nlp_pretrain.config.functions import import_code
from nlp_pretrain.events import Notice, StageFinished
from nlp_pretrain.inference import annotator as spacy_pipeline
from nlp_pretrain.tasks.pipeline.choice import Judge
from nlp_pretrain.tasks.pipeline.redaction import redacted
from nlp_pretrain.tasks.pipeline.results import Fit, Results, TeacherReport
from nlp_pretrain.tasks.pipeline.scoring import open_scorer
from nlp_pretrain.teachers.label_map import labelled_sample

from ...commands import run_training
from ...support import json_lines, snapshot
from . import toy


def test_a_pipeline_teaches_with_no_labels_and_a_second_student_reuses_its_annotations(tmp_path, trained, monkeypatch):
    # As with a large corpus, new words are freed after each batch.
    monkeypatch.setattr(spacy_pipeline, "_MAX_VOCAB_SIZE", 0)
    names = ["morphologizer", "senter", "ner", "spancat"]
    project = toy.PipelineProject(tmp_path, toy.config(names), docs=[])
    summary = project.run({"run.teacher.model": str(trained), "run.max_words": 7000})
    scores = toy.evaluate(project.pipeline)
    assert min(scores[metric] for metric in ["morph_acc", "sents_f", "ents_f", "spans_sc_f"]) > 0.9
    assert summary["pipeline"]["scored_on"] == "annotations"
    origin = project.origin
    assert (origin["teacher"]["name"], origin["teacher"]["license"]) == ("toy-pipeline", "CC0")
    card = generate_readme(spacy.util.get_model_meta(project.pipeline))
    assert "| **License** | `CC0` |" in card and "| **Sources** | toy-pipeline |" in card
    assert origin["human_labelled_words"] == 0
    assert 750 < origin["model_labelled_words"] < 900
    project.run({"run.teacher.model": str(trained), "run.max_steps": 1, "training.seed": 1}, out=tmp_path / "second")
    assert "Annotated 900 of 900 words, 900 of them from the cache" in project.texts_of(StageFinished)


def test_a_teachers_labels_are_mapped_to_the_users(tmp_path, trained):
    docs = toy.sentences(30)
    for doc in docs:
        doc.ents = [Span(doc, 0, 1, "PERSON")] if doc[0].ent_type_ == "WHO" else []
        doc[4].tag_ = "PERIOD"
        doc.spans["sc"] = [Span(doc, 1, 2, "DEED")]
    project = toy.PipelineProject(tmp_path, toy.config(["tagger", "ner", "spancat"]), docs)
    project.corpus.write_text('{"text": "Ada likes the gimme maps. Oslo hates the cats."}\n' * 20)
    summary = project.run({"run.teacher.model": str(trained), "run.max_words": 300})
    assert "another tokenizer: it splits 9.1% of the tokens" in project.warnings
    notices = "\n".join(project.texts_of(Notice))
    assert "for tagger, mapped STOP to PERIOD; kept DET, NAME, NOUN, VERB" in notices
    assert "for ner, mapped WHO to PERSON; dropped WHERE" in notices
    assert "can't teach spancat" in project.warnings
    assert summary["teacher_scores"]["tag_acc"] == summary["teacher_scores"]["ents_f"] == 1
    labels = spacy.load(project.pipeline).pipe_labels
    assert labels["ner"] == ["PERSON"] and "STOP" not in labels["tagger"]
    with open_run(project.out).teacher(-1) as teacher:
        assert teacher.annotate(docs[:1])[0][4].tag_ == "PERIOD" and teacher.size


def contrary(trained, folder):
    nlp = spacy.load(trained)
    classifier = nlp.get_pipe("textcat")
    classifier.cfg["labels"] = classifier.cfg["labels"][::-1]
    nlp.to_disk(folder)
    return str(folder)


def test_a_teacher_that_is_clearly_no_better_is_dropped(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    settings = {"run.teacher.model": contrary(trained, tmp_path / "contrary")}
    summary = project.run(settings)
    assert summary["teacher_scores"]["cats_score"] < 0.1
    assert "no better than the labels alone" in summary["warnings"]["teacher_not_used"] in project.warnings
    assert "first_fit" in summary["stages"] and project.origin["teacher"] is None
    assert toy.evaluate(project.pipeline)["cats_macro_f"] > 0.9
    continued = project.run(settings | {"run.max_words": 3100})
    assert continued["stages"] | {"last_fit": None} == summary["stages"] | {"last_fit": None}


def test_a_tie_on_a_few_texts_is_no_reason_to_drop_a_teacher(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    summary = project.run({"run.teacher.model": str(trained)})
    assert summary["teacher_scores"]["cats_score"] == summary["baseline_scores"]["cats_score"] == 1
    assert not summary["warnings"] and "annotation" in summary["stages"]


def test_a_teacher_that_others_need_is_kept_from_the_component_that_it_harms(tmp_path, trained):
    docs = [example.predicted for example in toy.examples(spacy.blank("en"), toy.sentences(60))]
    for doc, full in zip(docs, toy.sentences(60), strict=True):
        doc.cats = full.cats
    project = toy.PipelineProject(tmp_path, toy.config(["tagger", "textcat"]), docs)
    summary = project.run({"run.teacher.model": contrary(trained, tmp_path / "contrary"), "run.max_words": 5000})
    assert "not used for textcat" in summary["warnings"]["teacher_not_used"]
    scores = toy.evaluate(project.pipeline)
    assert min(scores["tag_acc"], scores["cats_macro_f"]) > 0.9


def test_a_teacher_that_is_worse_than_the_source_is_dropped(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained))
    summary = project.run({"run.teacher.model": contrary(trained, tmp_path / "contrary"), "run.max_words": 200})
    assert "no better than the pipeline that the run starts from" in summary["warnings"]["teacher_not_used"]


def test_a_type_that_the_teacher_lacks_is_learned_from_the_labels(tmp_path, trained):
    docs = toy.sentences(60)
    for doc in docs:
        doc.ents = [*doc.ents, Span(doc, 3, 4, "PET")] if doc[3].text == "cats" else doc.ents
    project = toy.PipelineProject(tmp_path, toy.config(["ner"]), docs)
    settings = {"run.teacher.model": str(trained), "run.student.held_out_share": 0.0, "run.student.label_share": 0.01}
    project.run(settings | {"run.max_words": 8000})
    with open_run(project.out).annotations() as annotated:
        annotations = [text.example(annotated.corpus).reference for text in annotated.training_texts(0)]
    assert {token.ent_type_ for doc in annotations for token in doc if token.text == "cats"} == {"PET"}
    assert [span.label_ for span in spacy.load(project.pipeline)("Lima fears the cats.").ents] == ["WHERE", "PET"]


def test_labels_are_matched_on_a_sample_of_the_whole_file(monkeypatch):
    monkeypatch.setattr("nlp_pretrain.teachers.label_map._SAMPLE_WORDS", 50)
    docs = sorted(toy.sentences(60), key=lambda doc: doc.cats["good"])
    assert {doc.cats["good"] for doc in labelled_sample(docs, kind_named("textcat"))} == {0, 1}


def test_the_baseline_is_handed_over_if_the_student_is_worse(tmp_path, trained, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.stages.teacher._rejection", lambda *arguments: None)
    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    summary = project.run(
        {"run.teacher.model": contrary(trained, tmp_path / "contrary"), "run.student.label_share": 0.01}
    )
    assert "teacher has learned little" in project.warnings
    assert "below the labels alone, so that is the pipeline that you get" in project.warnings
    assert summary["pipeline"]["source"] == "baseline"
    assert project.origin["model_labelled_words"] == 0
    assert toy.evaluate(project.pipeline)["cats_macro_f"] > 0.9


@pytest.mark.parametrize("scored_on", ["held_out", "dev"])
def test_a_lead_within_the_noise_does_not_cost_the_student(trained, scored_on):
    nlp = spacy.load(trained)
    references = toy.sentences(30)
    scorer = open_scorer(nlp, [], [])

    def fit(name, wrong):
        examples = toy.examples(nlp, references)
        for number, example in enumerate(examples):
            example.predicted.cats = {key: abs(value - (number in wrong)) for key, value in example.y.cats.items()}
        estimate = scorer.score(examples, ["textcat"])
        roles = SimpleNamespace(trained=["textcat"])
        return Fit(name=name, description=name, roles=roles, values={}, weights_file=b"", estimate=estimate)

    student = fit("student", range(6))
    teacher = TeacherReport(origin={}, estimate=student.estimate, rejection=None)
    judge = Judge(
        scorer=scorer, results=Results(baseline=fit("baseline", range(6, 11)), teacher=teacher), scored_on=scored_on
    )
    assert judge.choose(student) is student
    assert judge.warnings(student, student, None, {}).keys() == {"unclear_lead"}


def test_a_student_far_below_its_teacher_is_named(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), docs=[])
    dev = project.write_labels("dev.spacy", toy.sentences(20))
    settings = {"run.teacher.model": str(trained), "run.max_steps": 1, "run.student.learn_rate": 1e-6, "paths.dev": dev}
    assert "more raw text" in project.run(settings)["warnings"]["far_below_teacher"] in project.warnings


def test_a_teacher_for_another_language_is_not_used(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    settings = {"run.teacher.model": str(trained), "nlp.lang": "de", "run.max_words": 1500}
    with pytest.raises(ConfigError, match="for the language en, and the pipeline for de"):
        project.run(settings | {"paths.train": None})
    assert "language en" in project.run(settings)["warnings"]["teacher_not_used"]


def test_the_source_is_handed_over_if_adapting_harms_it(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs=[])
    dev = project.write_labels("dev.spacy", toy.sentences(20))
    summary = project.run(
        {"paths.dev": dev, "run.max_words": 300, "run.student.learn_rate": 0.9, "run.student.decay_to_start": 0}
    )
    assert summary["pipeline"]["source"] == "source" and "that it started from, so that" in project.warnings
    assert summary["weighted_scores"]["scores"] == summary["weighted_scores"]["source_scores"]
    original, handed = snapshot(trained), snapshot(project.pipeline)
    assert all(original[name] == handed[name] for name in original if name.endswith("/model"))


@pytest.mark.slow
def test_an_encoder_is_fine_tuned_once_and_workers_share_its_annotation(tmp_path, monkeypatch):
    from ...teachers.models import save_tiny

    project = toy.PipelineProject(tmp_path, toy.config(["tagger", "parser", "textcat_multilabel"]))
    teacher = {"run.teacher.model": save_tiny(tmp_path / "tiny", "wordpiece"), "run.teacher.epochs": 2}
    settings = teacher | {"run.teacher.precision": "fp32", "run.max_words": 400, "run.engine": "fused"}
    summary = project.run(settings)
    assert set(summary["teacher_scores"]) >= {"tag_acc", "dep_las", "cats_score"}
    assert summary["stages"]["annotation"]["words"] == 900
    # Of two ranks, the second annotates the second chunk.
    project.corpus.write_text("\n".join(f'{{"text": "{text}"}}' for text in toy.paragraphs(600)))
    arguments = [each for name, value in settings.items() for each in (f"--{name}", value)]
    result = run_training(project, *arguments, "--run.workers", 2, "--run.teacher.max_words", 9000, "--overwrite")
    assert result.returncode == 0, result.stderr
    assert "Fine-tuning the teacher\nℹ Its result is in the cache" in result.stdout
    assert "Annotated 9,000 of 9,000 words" in result.stdout
    assert spacy.load(project.pipeline)("Ada likes the maps.").has_annotation("DEP")


def test_a_damaged_chunk_is_annotated_again(tmp_path, trained, monkeypatch):
    monkeypatch.setattr(segments, "CHUNK_WORDS", 300)
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), docs=[])
    settings = {"run.teacher.model": str(trained), "run.teacher.max_words": 900, "run.max_words": 900}
    project.run(settings)
    first = snapshot(project.pipeline)
    (path,) = project.cache.glob("annotations-*/*.chunks")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 255
    path.write_bytes(content)
    project.run(settings, overwrite=True)
    assert "Annotated 900 of 900 words, 600 of them from the cache" in project.texts_of(StageFinished)
    assert snapshot(project.pipeline) == first
    with open_run(project.out).annotations() as annotated:
        assert (
            annotated.words == project.origin["model_labelled_words"] and annotated.training_texts(2)[0].columns["TAG"]
        )


def test_adapting_keeps_the_components_accuracy_and_all_that_is_not_trained(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs=[])
    summary = project.run({"training.frozen_components": ["parser"], "run.max_words": 1500})
    before, after = toy.evaluate(trained), toy.evaluate(project.pipeline)
    for metric in ["tag_acc", "lemma_acc", "dep_las", "ents_f", "cats_macro_f"]:
        assert after[metric] > before[metric] - 0.02, metric
    assert summary["pipeline"]["agreement"]["tag_acc"] > 0.98
    original, adapted = snapshot(trained), snapshot(project.pipeline)
    assert original["tok2vec/model"] != adapted["tok2vec/model"]
    for name in ["parser/model", "tokenizer", "vocab/lookups.bin", "span_ruler/patterns"]:
        assert original[name] == adapted[name], name
    assert not [name for name, content in adapted.items() if str(trained.parent).encode() in content]
    assert project.origin["sources"][0]["name"] == "toy-pipeline"
    assert spacy.util.get_model_meta(project.pipeline)["license"] == "CC0"
    # spaCy's hashes of the source's vectors differ in each process.
    assert b"hashes" not in adapted["meta.json"]


def test_a_trained_pipeline_learns_new_labels_and_keeps_its_old_ones(tmp_path, trained):
    docs = []
    for full in toy.sentences(60):
        (example,) = toy.examples(spacy.blank("en"), [full])
        docs.append(doc := example.predicted)
        doc.ents = [Span(doc, 3, 4, "THING")]
        doc[2].tag_ = "ARTICLE"
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs)
    summary = project.run({"run.student.learn_rate": 0.02, "run.max_words": 4000})
    assert (summary["source_scores"]["ents_f"], summary["scores"]["ents_f"]) == (0, 1)
    doc = spacy.load(project.pipeline)("Oslo hates the lamps.")
    assert [span.label_ for span in doc.ents] == ["WHERE", "THING"]
    assert doc[2].tag_ == "ARTICLE"
    assert [token.dep_ for token in doc] == ["nsubj", "ROOT", "det", "obj", "punct"]

    project.run({"paths.raw_text": None, "run.max_steps": 2}, overwrite=True)
    assert any(text.startswith("tok2vec stays as it is") for text in project.texts_of(Notice))
    assert snapshot(project.pipeline)["tok2vec/model"] == snapshot(trained)["tok2vec/model"]


@Language.component("test_secret_lemmas")
def secret_lemmas(doc):
    """Each account has its own rule. The branches share one that spells their bank, and the -eds a harmless one."""
    for token in doc:
        if token.text.startswith("QX"):
            token.lemma_ = "account"
        elif token.text.startswith("Zorblax") or token.text.endswith("ed"):
            token.lemma_ = token.text.removeprefix("Zorblax").removesuffix("ed") or token.text
    return doc


def test_the_pipeline_has_no_word_that_only_the_raw_text_has(tmp_path, trained):
    nlp = spacy.load(trained)
    nlp.add_pipe("test_secret_lemmas")
    nlp.to_disk(tmp_path / "teacher")
    project = toy.PipelineProject(tmp_path, toy.config(list(toy.MODELS)[:-1]), docs=[])
    texts = [
        f"Ada {verb} the QX7319{number} Zorblax Zorblax{branch} gimme maps."
        for verb in ("walked", "jumped", "kicked")
        for number, branch in enumerate(["north", "south", "east"])
    ]
    project.write("corpus.jsonl", json_lines(4 * texts + toy.paragraphs(10)))
    summary = project.run({"run.teacher.model": str(tmp_path / "teacher"), "run.max_words": 4000})
    for name, content in snapshot(project.pipeline).items():
        assert not re.search(rb"(?i)qx73|zorblax|walk|north|gimme", content), name
    assert '"190"' not in (project.pipeline / "vocab" / "strings.json").read_text(encoding="utf-8")
    assert summary["scores"]["tag_acc"] > 0.8
    doc = spacy.load(project.pipeline)(texts[0])
    assert [token.lemma_ for token in doc[:6]] == ["Ada", "walk", "the", "QX73190", "Zorblax", "Zorblaxnorth"]


def test_placeholders_align_as_the_words_did():
    vocab = spacy.blank("en").vocab
    predicted = Doc(vocab, ["gimme", "\n", "New", "-", "York"], [False, False, False, False, False])
    words, spaces = ["gim", "me", "\n", "New-York"], [False, False, False, False]
    reference = Doc(vocab, words, spaces, heads=[0, 0, 1, 0], deps=["ROOT", "iobj", "dep", "obj"])
    reference.ents = [Span(reference, 3, 4, "WHERE")]
    example = Example(predicted, reference)
    copy = redacted(example, spacy.blank("en").vocab)
    assert set(copy.text) == {"x", " "}
    assert copy.get_aligned_parse() == example.get_aligned_parse()
    assert copy.get_aligned_ner() == example.get_aligned_ner()


def test_a_teacher_that_finds_no_span_is_named(tmp_path, trained):
    nlp = spacy.load(trained)
    nlp.get_pipe("spancat").cfg["threshold"] = 1.1
    nlp.to_disk(tmp_path / "silent")
    project = toy.PipelineProject(tmp_path, toy.config(["spancat"]), docs=[])
    with pytest.raises(InputError, match='the teacher found no span under "sc"'):
        project.run({"run.teacher.model": str(tmp_path / "silent")})


RULE = """
from spacy.language import Language
from tag_names import NAME

@Language.component("test_one_tag")
def one_tag(doc):
    for token in doc:
        token.tag_ = NAME + "{}"
    return doc
"""


def test_a_teacher_whose_code_has_changed_annotates_again(tmp_path, monkeypatch):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), docs=[])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_code(name, suffix):
        project.write("tag_names.py", f"NAME = {name!r}")
        sys.modules.pop("tag_names", None)
        import_code(project.write("rule.py", RULE.format(suffix)))

    def learned_tags(**options):
        project.run({"run.teacher.model": str(tmp_path / "teacher"), "run.max_steps": 1}, **options)
        return spacy.load(project.pipeline).pipe_labels["tagger"]

    write_code("A", 1)
    nlp = spacy.blank("en")
    nlp.add_pipe("test_one_tag")
    nlp.to_disk(tmp_path / "teacher")
    assert learned_tags() == ["A1"]
    write_code("A", 2)
    with pytest.raises(PretrainError, match="the teacher's code or config has changed"):
        learned_tags()
    assert learned_tags(overwrite=True) == ["A2"]
    write_code("B", 2)
    assert learned_tags(overwrite=True) == ["B2"]
