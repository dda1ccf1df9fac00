import json
from datetime import date
from decimal import Decimal

from nlp_pretrain.utils.json_text import to_json


def test_any_cell_becomes_valid_json():
    record = {"id": 2**70, "blob": b"\xfb\xff", "day": date(2024, 1, 2), "price": Decimal("1.10"), "text": "é/"}
    expected = {"id": 2**70, "blob": "fbff", "day": "2024-01-02", "price": "1.10", "text": "é/"}
    assert json.loads(to_json(record | {"gap": float("nan")})) == expected | {"gap": None}
    assert json.loads(to_json(record | {"half": "\ud83d"})) == expected | {"half": "\ud83d"}
