"""The forms in which public corpora come."""

import bz2
import io
import json
import lzma

import pyarrow
import pyarrow.feather
import pytest

from nlp_pretrain import InputError
from nlp_pretrain.data.readers import json_stream
from nlp_pretrain.data.readers.compression import zstd
from nlp_pretrain.data.readers.records import BadLine

from ...support import json_lines
from .forms import COMPRESSIONS, TEXTS, parquet, read, table

HALVES = [json_lines(TEXTS[:10]).encode(), json_lines(TEXTS[10:]).encode()]


def arrow_stream(texts):
    rows = pyarrow.table({"id": range(len(texts)), "text": texts})
    with pyarrow.ipc.new_stream(buffer := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows, max_chunksize=7)
    return buffer.getvalue()


def feather(texts):
    pyarrow.feather.write_feather(pyarrow.table({"Text": texts}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [each for each in COMPRESSIONS if each])
@pytest.mark.parametrize("position", [0, 2, 12, 60])
def test_a_damaged_later_stream_is_refused(suffix, position):
    first, second = map(COMPRESSIONS[suffix], HALVES)
    damaged = second[:position] + bytes(255 - byte for byte in second[position : position + 8]) + second[position + 8 :]
    for rest in (damaged, second[: position + 1]):
        with pytest.raises(InputError, match=r"damaged|incomplete"):
            read(f"a.jsonl{suffix}", first + rest)


@pytest.mark.parametrize("module", [bz2, lzma])
@pytest.mark.parametrize("padding", [0, 4, 200_000])
def test_padding_between_streams(module, padding):
    assert read("a.jsonl", b"".join(module.compress(half) + bytes(padding) for half in HALVES)) == TEXTS


def test_zstd_with_a_long_window():
    compressor = zstd.ZstdCompressor(
        options={zstd.CompressionParameter.window_log: 31, zstd.CompressionParameter.compression_level: 1}
    )
    content = compressor.compress(b"".join(HALVES)) + compressor.flush()
    with pytest.raises(zstd.ZstdError, match="memory"):
        zstd.decompress(content)
    assert read("a.zst", content) == TEXTS


@pytest.mark.parametrize("last", [4, 5, 25])
def test_two_stray_quotation_marks_join_no_rows(last):
    texts = [*TEXTS[:3], '"' + TEXTS[3], *TEXTS[4:last], TEXTS[last] + '"', *TEXTS[last + 1 :]]
    assert read("a.tsv", "id\ttext\tvotes\n" + "".join(f"c{i}\t{text}\t2\n" for i, text in enumerate(texts))) == texts
    assert read("a.csv", 'id,text\n1,"a\n2,b\n3,c"\n') == [BadLine("malformed_row", 2), "b", 'c"']


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_cell_of_several_lines_is_still_one_text(delimiter):
    texts = ["Dear all,\nthanks, again", "code:\n\tindented", "a\n\nb"]
    assert read("a.csv", table([["id", "text"], *enumerate(texts)], delimiter=delimiter)) == texts


def test_nested_fields():
    records = [
        {"a": {"b": {"text": "deep"}}},
        {"a": {"b": {"text": "no"}}, "a.b.text": "literal"},
        {"A": {"b.text": "partly"}},
        {"a": {"b": None}},
    ]
    expected = ["deep", "literal", "partly", BadLine("no_text_field", 1, "a")]
    assert read("a.json", json.dumps(records), text_field="a.b.text") == expected
    assert read("a.jsonl", '{"turns": [{"text": "first"}]}', text_field="turns.0.text") == ["first"]
    assert read("a.parquet", parquet([{"text": text} for text in TEXTS], "data"), text_field="data.text") == TEXTS


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("repeats", [1, 100])
def test_pandas_json_by_column(monkeypatch, indent, repeats):
    monkeypatch.setattr(json_stream, "BLOCK_SIZE", 1000)
    texts = [*TEXTS, 'with "}, [ in it'] * repeats
    columns = {"meta": {str(i): {"a": [i, 2]} for i in range(len(texts))}, "text": dict(enumerate([*texts, None]))}
    content = json.dumps(columns, indent=indent)
    assert read("a.json", content) == [*texts, BadLine("not_text", len(texts) + 1)]
    with pytest.raises(InputError, match="It has 'meta', 'text'"):
        read("a.json", content, text_field="body")
    with pytest.raises(InputError, match="cut off"):
        read("a.json", content[:-30])


def test_json_lines_that_begin_with_a_numbered_object_are_no_table():
    line = '{"scores": {"0": 1}, "text": "a b"}\n'
    assert (read("a.json", line), read("a.json", 2 * line)) == (["a b"], ["a b"] * 2)


def test_a_binary_column():
    assert read("a.parquet", parquet(["né".encode(), b"\xff"])) == ["né", BadLine("encoding", 2)]


@pytest.mark.parametrize("write", [arrow_stream, feather])
def test_arrow_files(write):
    assert read("a.arrow", write(TEXTS)) == read("a", bz2.compress(write(TEXTS))) == TEXTS
    with pytest.raises(InputError, match="incomplete"):
        read("a.arrow", write(TEXTS)[:-100])


def test_a_saved_hugging_face_dataset(project):
    project.write("set/dataset_dict.json", '{"splits": ["train"]}')
    project.write("set/train/dataset_info.json", "{}")
    project.write(
        "set/train/state.json", json.dumps({"_data_files": [{"filename": f"data-{i}.arrow"} for i in (0, 1)]})
    )
    for name in ("data-0", "data-1", "cache-1f"):
        project.write(f"set/train/{name}.arrow", arrow_stream(TEXTS))
    overrides = {"paths.raw_text": str(project.folder / "set"), "run.max_steps": 1}
    assert (project.run(overrides)["corpus"]["texts"], project.warnings) == (2 * len(TEXTS), "")
    (project.folder / "set/train/data-1.arrow").unlink()
    with pytest.raises(InputError, match=r"lacks data-1\.arrow"):
        project.run(overrides)


def test_wikiextractor():
    article = '<doc id="1" url="u" title="A &amp; B">\nA &amp; B\n\nOne &lt; two.\nA &amp; B\n\n</doc>\n'
    assert read("wiki_00", 2 * article) == ["One < two.", "A & B"] * 2


@pytest.mark.parametrize("name", ["a.conll", "train.txt", "eng.train", "a.tsv"])
@pytest.mark.parametrize(
    ("start", "row"),
    [
        ("-DOCSTART- -X- O O\n\n", "{1} NN I-NP O"),
        ("", "{1}\tB-LOC"),
        ("# sent_id = 1\n", "{0}\t{1}\tO\t-"),
        ("", "{1}"),
    ],
)
def test_a_token_on_each_line(name, start, row):
    sentences = [["We", "have", "#", "3", "of", "them", "."], ["So", "do", "you", "!"]] * 2
    content = "\n".join("".join(row.format(*each) + "\n" for each in enumerate(words, 1)) for words in sentences)
    assert read(name, start + content) == sentences


def test_short_lines_of_prose_are_no_tokens():
    for lines in (["Go home", "Stay here", "Not now"] * 9, ["你好。", "我很好。", "再见"] * 9):
        assert read("a.txt", "\n".join(lines) + "\n\n" + "\n".join(lines)) == 2 * lines


def test_a_downloaded_folder_warns_of_what_is_not_prose(project):
    project.write("news/sentences.txt", "".join(f"{i}\t{text}\n" for i, text in enumerate(TEXTS)))
    project.write("news/co_n.txt", "101\t102\t7\t3.5\n" * 9)
    project.write("news/pages.txt", "<page>\n<p>Some words.</p>\n</page>\n")
    project.run({"paths.raw_text": str(project.folder / "news"), "run.max_steps": 1})
    assert "co_n.txt has numbers, such as '101\\t102\\t7\\t3.5'" in project.warnings
    assert "pages.txt has XML or HTML, such as '<p>Some words.</p>'" in project.warnings
    assert "sentences.txt" not in project.warnings
    assert read("a.txt", (project.folder / "news/sentences.txt").read_text()) == TEXTS
