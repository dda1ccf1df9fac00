"""CSV, TSV and Parquet columns."""

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.data.readers.records import BadLine

from .forms import (
    parquet,
    read,
)


def test_a_stray_quotation_mark_costs_one_row():
    assert read("a.csv", 'id,text\n1,"open\n2,b\n3,"c"\n4,too,many\n5\n') == [
        BadLine("malformed_row", 2),
        "b",
        "c",
        BadLine("malformed_row", 5),
        BadLine("malformed_row", 6),
    ]
    assert read("a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"open\n3\tc\n') == ['"Hi," she said', '"open', "c"]


@pytest.mark.parametrize(("name", "content"), [("a.csv", "id,body\n1,x\n"), ("a.parquet", parquet(["x"], "body"))])
def test_another_column_is_named(name, content):
    with pytest.raises(InputError, match=r"(?s)'body'.*--run\.text_field"):
        read(name, content)
    assert read(name, content, text_field="body") == ["x"]
