import pytest

from nlp_pretrain.utils.encoding import detect_encoding

TEXTS = ["The naïve clerk sold 12 lamps.\n", "Мы идём домой, потому что уже поздно.\n"]


@pytest.mark.parametrize("declared", [None, "cp1252", "utf-16"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides_even_before_damage(encoding, declared):
    content = "\ufeff\ud83d 東京\n".encode(encoding, "surrogatepass")
    assert content.decode(detect_encoding(content, declared), "surrogatepass") == "\ud83d 東京\n"


@pytest.mark.parametrize("declared", [None, "UTF16"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_known_by_an_ascii_start(encoding, declared):
    assert detect_encoding(TEXTS[0].encode(encoding), declared) == encoding


@pytest.mark.parametrize("content", [b"", TEXTS[0].encode("cp1252"), TEXTS[1].encode("cp1251")], ids=range(3))
def test_anything_else_is_utf8_unless_an_encoding_is_declared(content):
    assert detect_encoding(content) == "utf-8"
    assert detect_encoding(content, "cp1251") == "cp1251"
