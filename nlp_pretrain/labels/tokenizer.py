"""Whether the labels' tokens are those of the pipeline's tokenizer. The pipeline is used on plain text."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from spacy.language import Language
from spacy.tokens import Doc

from ..annotation import Kind
from ..errors import ConfigError
from ..events import Emit, RunWarning
from .docs import is_unspaced

# Shares of what is annotated. Treebanks for English differ from spaCy's tokenizer by about 1%.
NEGLIGIBLE = 0.01
# Above these, the difference shows in the scores, and then makes the pipeline useless on plain text.
_NOTABLE = 0.05
TOO_MANY = 0.3
_SAMPLE_WORDS = 20_000
# For the languages whose default tokenizer doesn't find words: the setting, and the package that it needs.
_SEGMENTERS = {"zh": ("jieba", "jieba")}


def mismatch(docs: Iterable[Doc], nlp: Language, kinds: Sequence[Kind]) -> float:
    """The share of annotated tokens, or else of spans, whose bounds the tokenizer doesn't find in their text."""
    wrong, total = [0, 0], [0, 0]
    n_words = 0
    for doc in docs:
        has_tokens = any(not kind.has_chosen_labels and any(kind.labelled(doc)) for kind in kinds)
        spans = [
            span
            for kind in kinds
            for span in (doc.ents if kind.factory == "ner" else doc.spans.get(kind.spans_key, ()))
        ]
        if not has_tokens and not spans:
            continue
        found = {(token.idx, token.idx + len(token)) for token in nlp.make_doc(doc.text)}
        starts, ends = {start for start, _ in found}, {end for _, end in found}
        if has_tokens:
            wrong[0] += sum((token.idx, token.idx + len(token)) not in found for token in doc)
            total[0] += len(doc)
        wrong[1] += sum(span.start_char not in starts or span.end_char not in ends for span in spans)
        total[1] += len(spans)
        if (n_words := n_words + len(doc)) >= _SAMPLE_WORDS:
            break
    return max(n_wrong / max(1, n_total) for n_wrong, n_total in zip(wrong, total, strict=True))


def check_tokenizer(docs: Sequence[Doc], nlp: Language, kinds: Sequence[Kind], emit: Emit) -> float:
    """Refuse labels that the pipeline could not reproduce on plain text. It returns their `mismatch`."""
    share = mismatch(docs, nlp, kinds)
    found = f"The tokenizer for {nlp.lang!r} doesn't find {share:.0%} of the labels' tokens or spans in their own text"
    if share > TOO_MANY:
        raise ConfigError(f"{found}, so the pipeline would fail on plain text.\n{_remedy(docs, nlp)}")
    if share > _NOTABLE:
        emit(RunWarning(f"{found}. The pipeline can't get those right, and its scores show it.\n{_remedy(docs, nlp)}"))
    return share


def word_segmenter(lang: str) -> str | None:
    """The value of `nlp.tokenizer.segmenter` that finds words, if the language needs one and it is installed."""
    name, package = _SEGMENTERS.get(lang, (None, ""))
    return name if name and find_spec(package) else None


def _remedy(docs: Sequence[Doc], nlp: Language) -> str:
    if nlp.lang == "zh" and getattr(nlp.tokenizer, "segmenter", None) == "char":
        return (
            "It takes each character for a token. For words, run `pip install jieba` and then init again, or set "
            'segmenter = "jieba" or "pkuseg" in [nlp.tokenizer].'
        )
    if nlp.lang not in ("zh", "ja", "th") and is_unspaced(token.text for doc in docs[:100] for token in doc):
        return 'Their script has no spaces. Give --lang zh (for words, with the "jieba" segmenter), ja or th.'
    return (
        "Check --lang. If the labels' tokens are meant, register a tokenizer that gives them, name it in "
        "[nlp.tokenizer] of a config for --from, and add --code-path."
    )
