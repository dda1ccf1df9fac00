from contextlib import closing

from nlp_pretrain.data.text_cache import TextCache


def test_a_damaged_result_or_file_is_only_missing(tmp_path):
    with closing(TextCache(str(tmp_path), "results", 1)) as cache:
        cache.add({"a": b"first", "b": b"second"})
        (path,) = tmp_path.glob("*/texts.sqlite")
        path.write_bytes(path.read_bytes().replace(b"first", b"worst"))
        assert cache.find(["a", "b", "c"]) == {"b": b"second"}
        path.write_bytes(b"no database" * 99)
        assert cache.find(["b"]) == {}
        cache.add({"b": b"again"})
        assert cache.find(["b"]) == {"b": b"again"}
