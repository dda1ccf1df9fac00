"""CoNLL-U and IOB."""

import pytest

from nlp_pretrain import InputError

ENGLISH = """# text = I don't.
1 I I PRON PRP Case=Nom 2 nsubj _ _
2-3 don't _ _ _ _ _ _ _ SpaceAfter=No
2 do do AUX VBP _ 0 root _ _
3 n't not PART RB _ 2 advmod _ _
3.1 go go VERB VB _ _ _ _ _
4 . . PUNCT . _ 2 punct _ _
"""
SPANISH = """1 Sal _ VERB _ _ 0 root _ _
2-3 del _ _ _ _ _ _ _ _
2 de _ ADP _ _ 4 case _ _
3 el _ DET _ _ 4 det _ _
4 Prado _ PROPN _ _ 1 obl _ NE=B-LOC
"""
IOB = "New B-GPE\nYork I-GPE\n# O\n\nParis B-GPE\nRome B-GPE\n"


def tabs(text):
    return "\n".join(line if line.startswith("#") else line.replace(" ", "\t") for line in text.split("\n"))


def test_conllu_gives_a_doc_for_each_sentence_and_prints_nothing(read, capsys):
    result = read(tabs(f"# newdoc\n\n{ENGLISH}\n\n{ENGLISH}").replace("\n", "\r\n"), "a.conll")
    assert [doc.text.strip() for doc in result.docs] == ["I don't."] * 2
    assert [(t.text, t.tag_, t.lemma_, t.dep_, t.head.i) for t in result.docs[0][1:3]] == [
        ("do", "VBP", "do", "ROOT", 1),
        ("n't", "RB", "not", "advmod", 1),
    ]
    assert (result.iob[0], result.said, capsys.readouterr().out) == ("? ? ? ?", "", "")


def test_conllu_keeps_the_surface_text_and_leaves_underscores_missing(read):
    result = read(tabs(f"{SPANISH}\n1 Hola _ INTJ _ _ _ _ _ _\n2 tú _ _ _ _ _ _ _ _\n"), "a.conllu")
    parsed, tagged = result.docs
    assert (parsed.text.strip(), result.ents) == ("Sal del Prado", [("Prado", "LOC")])
    assert not any(doc.has_annotation(name) for doc in result.docs for name in ("TAG", "LEMMA"))
    assert not tagged.has_annotation("DEP") and not tagged[1].has_morph() and len(list(tagged.sents)) == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2 nsubj", "9 nsubj", "line 8: the head '9'"),
        ("0 root", "1 root", "cycle"),
        ("PRON", "NOM", "'NOM' is not a universal"),
        (" punct _ _", "", "line 13: it needs ten columns"),
        ("4 . .", "5 . .", "ID should be 4"),
    ],
)
def test_a_bad_sentence_is_skipped_and_named(read, old, new, message):
    result = read(tabs(f"{SPANISH}\n{ENGLISH.replace(old, new)}"), "a.conllu")
    assert len(result.docs) == 1 and message in result.said


FORMS = {
    "plain.iob": IOB,
    "header.tsv": "Token\tTag\n" + IOB.replace(" ", "\t").replace("\n\n", "\n\t\n"),
    "biluo.txt": "New B-GPE\nYork L-GPE\n# O\n\n\nParis U-GPE\nRome U-GPE",
    "bioes.conll": "# first\nNew B-GPE\nYork E-GPE\n# O\n \nParis S-GPE\nRome S-GPE\n",
    "iob1.conll": "-DOCSTART- -X- O O\n\nNew - B-NP I-GPE\nYork - O I-GPE\n# - O O\n\nParis _ O I-GPE\nRome _ O B-GPE",
    "numbered.iob2": "1\tNew\tB-GPE\t-\n2\tYork\tI-GPE\t-\n3\t#\tO\t-\n\n1\tParis\tB-GPE\t-\n2\tRome\tB-GPE\t-\n",
    "bmes.txt": "New B-GPE\nYork E-GPE\n# O\n\n# sent_id = S-1\nParis S-GPE\nRome S-GPE\n",
    "ioe.txt": "New I-GPE\nYork I-GPE\n# O\n\nParis E-GPE\nRome I-GPE\n",
    "suffixed.txt": "New GPE_B\r\nYork GPE_I\r\n# O\r\n\r\nParis GPE_B\r\nRome GPE_B\r\n",
    "tag-first.bio": "B-GPE\tNew\nI-GPE\tYork\nO\t#\n\nB-GPE\tParis\nB-GPE\tRome\n",
    "label-studio.conll": "-DOCSTART- -X- O\n" + IOB.replace(" ", " -X- _ "),
    "commas.csv": IOB.replace(" ", ","),
    "ids.tsv": "s1\tNew\tB-GPE\ns1\tYork\tI-GPE\ns1\t#\tO\ns2\tParis\tB-GPE\ns2\tRome\tB-GPE\n",
    "rows.csv": "sentence_id,words,labels\n0,New,B-GPE\n0,York,I-GPE\n0,#,O\n1,Paris,B-GPE\n1,Rome,B-GPE\n",
    "kaggle.csv": "Sentence #,Word,Tag\nS1,New,B-GPE\n,York,I-GPE\n,#,O\nS2,Paris,B-GPE\n,Rome,B-GPE\n",
    "titled.csv": "sep=,\nNames,,\nSent,Word,Tag\nS1,New,B-GPE\n,York,I-GPE\n,#,O\nS2,Paris,B-GPE\n,Rome,B-GPE\n",
    "padded.csv": "Sentence, Word , Tag\n1, New, B-GPE\n1, York, I-GPE\n1, #, O\n2, Paris, B-GPE\n2, Rome, B-GPE\n",
    "gaps.csv": "Word;Tag\n" + IOB.replace(" ", ";").replace("\n\n", "\n;\n"),
    "lists.jsonl": [
        {"tokens": ["New", "York", "#"], "ner_tags": ["B-GPE", "I-GPE", "O"]},
        {"tokens": ["Paris", "Rome"], "ner_tags": ["B-GPE", "B-GPE"]},
    ],
    "numpy.csv": "tokens,tags\n['New' 'York' '#'],['B-GPE' 'I-GPE' 'O']\n['Paris' 'Rome'],['B-GPE' 'B-GPE']\n",
    "spaced.csv": "text,labels\nNew York #,B-GPE I-GPE O\nParis Rome,B-GPE B-GPE\n",
    "inline.iob": "New|B-GPE York|I-GPE #|O\nParis|B-GPE Rome|B-GPE\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_forms_of_iob(read, name):
    result = read(FORMS[name], name)
    assert [text for text, _ in result.ents] == ["New York", "Paris", "Rome"]
    assert (result.iob, result.said) == (["B I O", "B B"], "")
    assert not result.docs[0].has_annotation("TAG") and result.docs[0].has_unknown_spaces


def test_a_token_with_a_columns_name_is_no_header(read):
    result = read("Text\tO\nform\tO\nAda\tB-PER\n", "a.tsv")
    assert (result.texts, result.iob) == (["Text form Ada"], ["O O B"])


@pytest.mark.parametrize("content", ["Ada NNP B-NP B-PER\nleft VBD B-VP O\n", "Ada|NNP|B-PER left|VBD|O\n"])
def test_the_second_column_has_tags(read, content):
    assert [(t.tag_, t.ent_type_) for t in read(content, "a.iob").docs[0]] == [("NNP", "PER"), ("VBD", "")]


def test_a_bad_tag_is_missing_and_named(read):
    result = read(IOB + "Oslo GPE\nand _\n", "a.iob")
    assert result.iob[1] == "B B ? ?" and "1 token with no valid entity tag" in result.said
    assert "line 7" in result.said


def test_chinese_characters_get_no_spaces(read):
    result = read("北 B-LOC\n京 M-LOC\n市 E-LOC\n1 O\n月 O\n沪 S-LOC\n", "a.bmes")
    assert (result.texts, result.ents) == (["北京市1月沪"], [("北京市", "LOC"), ("沪", "LOC")])


def test_bare_types_are_runs(read):
    assert read("Ada PER\nByron PER\nwent O\nto O\nthe O\nRome LOC\n", "a.txt").iob == ["B I O O O B"]


def test_stanzas_tags_in_misc(read):
    content = "1 New _ _ _ _ _ _ _ ner=B-GPE\n2-3 York's _ _ _ _ _ _ _ ner=E-GPE\n2 York _ _ _ _ _ _ _ _\n"
    content += "3 's _ _ _ _ _ _ _ _\n4 Ada _ _ _ _ _ _ _ start_char=11|ner=S-PER\n5 left _ _ _ _ _ _ _ _\n"
    assert read(tabs(content), "a.conllu").iob == ["B I I B O"]


def test_numbered_tags_need_names(read):
    content = [{"tokens": ["Ada", "left", "it"], "ner_tags": [1, 0, 0], "pos_tags": [7, 8, 9]}] * 2
    with pytest.raises(InputError, match=r"no names for them.\n.*--labels"):
        read(content)
    result = read(None, labels=["O", "B-PER", "I-PER"])
    assert result.ents == [("Ada", "PER")] * 2 and "'pos_tags', whose numbers have no names" in result.said


def test_two_columns_of_the_same_entities_are_ambiguous(read):
    with pytest.raises(InputError, match=r"--run\.label_field 2"):
        read("Ada B-PER O\nleft O O\nBo B-PER B-PER\n", "a.iob")
    assert read(None, "a.iob", label_field="2").iob == ["B O B"]
