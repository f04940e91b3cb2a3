"""Delimited text."""

import bz2
import gzip
import re

import pyarrow as pa
import pytest
from helpers import triples

from kg_dist import UserError
from kg_dist.config.schema import InputOptions
from kg_dist.ingest.formats import lines
from kg_dist.ingest.sources.inputs import resolve_input

CLEAN = "owl\teats\tvole\nfox\teats\tvole\nvole\tlives in\tSüd Feld\n"
TRIPLES = [("owl", "eats", "vole"), ("fox", "eats", "vole"), ("vole", "lives in", "Süd Feld")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip("\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n \n\t\t\n"),
        CLEAN.replace("\t", " \t\u00a0"),
        CLEAN.replace("\n", "\t\t\n"),
        "# a note\n" + CLEAN + "#\tanother\n",
        "head\trelation\ttail\n" + CLEAN,
        "# Subject\tPredicate\tObject\n" + CLEAN,
        '"from_id"\t"Edge Type"\t"to_id"\n' + CLEAN,
        ":START_ID(Animal)\t:TYPE\t:END_ID\n" + CLEAN,
        "Food web\t\t\nExported\t2024-01-01\t\n\nh\tr\tt\n" + CLEAN,
        "Food web\nExported\tby\tme\n\nh\tr\tt\n" + CLEAN,
        "".join(f"\ufeffs\tp\to\n{line}\n" for line in CLEAN.splitlines()),
        "id\tobject\trelation\tsubject\tpredicate\n" + "".join(f"\t{t}\tx\t{h}\t{r}\n" for h, r, t in TRIPLES),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert triples(read(content)) == TRIPLES


def saved(delimiter, above="", header=("Source", "Relation", "Target"), cell="{}", end="\n"):
    rows = [header, *TRIPLES] if header else TRIPLES
    return above + "".join(delimiter.join(map(cell.format, row)) + end for row in rows)


@pytest.mark.parametrize("name", ["export.csv", "export.txt"])
@pytest.mark.parametrize(
    "content",
    [
        *(saved(delimiter, header=header) for delimiter in ",;|" for header in (None, ("h", "r", "t"))),
        saved(",", above="\ufeff", cell='"{}"', end="\r\n"),
        saved(";", above="sep=;\r\n", end=";;\r\n") + ";;;;\r\n",
        saved(",", above="Food web, spring 2024\n,,\n"),
        saved(";", above="Nahrungsnetz;;\nStand: 1.2.2024, 10:00;;\n;;\n"),
        saved(", ", header=None),
        saved(", ", cell='"{}"'),
        saved(" ", cell='"{}"'),
        saved("  ", cell="{:10}"),
        saved("  ", cell="{:10}", header=None),
        saved(",", header=None, above=",head,relation,tail\n").replace("\n", "\n7,", 3),
        saved(" | ", header=None, above=" head | relation | tail\n------+----------+-----\n"),
        saved(",", above="# from a list, by type, to date, roughly\n"),
    ],
)
def test_other_delimiters_need_no_option(read, content, name):
    assert triples(read(content, name)) == TRIPLES


def test_quotes_hold_delimiters_quotes_and_line_breaks(read):
    content = 'a,r,"b, c"\r\n"say ""hi""",r,"two\r\nlines"\r\n5" disk,r,b\r\n'
    assert triples(read(content, "a.csv")) == [
        ("a", "r", "b, c"),
        ('say "hi"', "r", "two\nlines"),
        ('5" disk', "r", "b"),
    ]


def test_quotes_in_a_tab_file_are_text_unless_asked(read):
    content = '"a b"\tr\t"c"\n'
    assert triples(read(content + CLEAN)) == [('"a b"', "r", '"c"'), *TRIPLES]
    assert triples(read(content, quoting=False)) == [('"a b"', "r", '"c"')]
    assert triples(read(content, quoting=True)) == [("a b", "r", "c")]


@pytest.mark.parametrize("delimiter", "\t,;| ")
def test_other_scripts(read, delimiter):
    rows = [
        ("東京", "首都", "日本"),
        ("Москва", "столица", "Россия"),
        ("القاهرة", "عاصمة", "مصر"),
        ("e\u0301", "≠", "é"),
    ]
    assert triples(read("".join(delimiter.join(row) + "\n" for row in rows), "a.txt")) == rows


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("DUMP.TSV.GZ", lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:])),
        ("dump.txt.bz2", lambda data: bz2.compress(data[:20]) + bz2.compress(data[20:])),
        ("[odd] name=1.sif.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(read, name, compress):
    assert triples(read(compress(CLEAN.encode()), name)) == TRIPLES


def test_labels_stay_text(read):
    rows = [("NA", "null", "007"), ("7", "1e5", "1.0"), ('"a', "b,c;d", 'e"'), ("#tag", "is", "x\x85y\u2028z")]
    assert triples(read("".join("\t".join(row) + "\n" for row in rows))) == rows


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("who\tdoes\twhat\n" + CLEAN, {"header": True}),
        ("a\tb\tc\nd\te\tf\n" + CLEAN, {"skip_rows": 2}),
        ("".join(f"9\t{t}\t{h}\t{r}\n" for h, r, t in TRIPLES), {"columns": [2, 3, 1]}),
        ("What\tWho\tHow\n" + "".join(f"{t}\t{h}\t{r}\n" for h, r, t in TRIPLES), {"columns": ["who", "how", "what"]}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
    ],
)
def test_options_say_what_cannot_be_seen(read, content, options):
    assert triples(read(content, **options)) == TRIPLES


def test_a_fourth_column_of_one_and_minus_one_marks_false_triples(read):
    assert read("a\tr\tb\t1\na\tr\tc\t-1\n").rows["true"].to_list() == [True, False]
    assert read("a\tr\tb\t5\na\tr\tc\t-1\n").rows["true"].to_list() == [True, True]


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("head\trelation\ttail\n\n" + CLEAN + "\nfox\t \tvole\n", "dump.tsv", ["line 7", "relation", "input.bad_rows"]),
        (CLEAN + "fox\teats", "dump.tsv", ["line 4", "tail", "input.bad_rows"]),
        ("Food web\n" + CLEAN, "dump.tsv", ["line 1", "input.skip_rows"]),
        ("", "dump.tsv", ["no triples"]),
        ("head\trelation\ttail\n\n", "dump.tsv", ["no triples"]),
        (CLEAN.encode("cp1252"), "dump.tsv", ["input.encoding"]),
        (CLEAN.encode("utf-16"), "dump.tsv", ["input.encoding"]),
        ("a\tb\tc\n".encode("utf-16-le"), "dump.tsv", ["input.encoding"]),
        ('a,r,b\n"two\nlines",r,b\nc,r,"open\nd,r,e\n', "dump.csv", ["line 4", "quote", "input.bad_rows"]),
        ("h,r,t\na,r,b\nParis, Texas,in,USA\n", "dump.csv", ["line 3", "4 fields instead of 3", "quotes"]),
        ("a r b\nb r c\nc r d\nNew York in USA\n", "dump.txt", ["line 4", "4 fields instead of 3"]),
        ("big owl,small vole\nred fox,small vole\n", "dump.csv", ["two ends", "input.relation"]),
        ("<a> <b> <c> .\n", "dump.txt", ["input.format=ntriples"]),
        ('{"head": "a", "relation": "r", "tail": "b"}\n', "dump", ["input.format=jsonl"]),
        (b"PK", "dump.xls", ["Save the sheet"]),
        (gzip.compress(CLEAN.encode(), mtime=0), "dump.tsv", ["extension"]),
        (CLEAN, "dump.tsv.gz", ["packed as its name says"]),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "dump.tsv.gz", ["whole"]),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, name, words):
    with pytest.raises(UserError) as refusal:
        read(content, name)
    assert [word for word in [name, *words] if word not in str(refusal.value)] == []


def test_bad_rows_can_be_skipped_and_are_counted(read):
    dump = read("orphan\n" + CLEAN + "\tr\tb\na\tr\t \n", bad_rows="skip")
    assert (triples(dump), dump.left_out["skipped"]) == (TRIPLES, 3)


@pytest.mark.parametrize("block", [1, 7, 30])
def test_block_boundaries_change_neither_rows_nor_line_numbers(read, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK", block)
    content = ("A title\n\nhead\trelation\ttail\n" + CLEAN).replace("\n", "\r\n")
    assert triples(read(content)) == TRIPLES
    with pytest.raises(UserError, match="line 8:"):
        read(content + "\r\nfox\teats\r\n")


@pytest.mark.parametrize("block", [1, 7, 30])
def test_a_quoted_label_may_span_blocks(read, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK", block)
    content = 'h,r,t\na,r,"one\n\n""two""\nthree"\nb,r,c\n'
    assert triples(read(content, "a.csv")) == [("a", "r", 'one\n\n"two"\nthree'), ("b", "r", "c")]


def test_pieces_change_neither_rows_nor_line_numbers(read, monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", 40)
    content = "A title\r\ntail\trelation\thead\r\n" + "".join(f"{t}\t{r}\t{h}\r\n" for h, r, t in TRIPLES * 9)
    assert triples(read(content)) == TRIPLES * 9
    with pytest.raises(UserError, match="line 30:"):
        read(content + "fox\teats\r\n" + CLEAN)


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 64)
    monkeypatch.setattr(lines, "LONGEST_LINE", 100)
    with pytest.raises(UserError, match="line 4: longer than"):
        read(CLEAN + "x" * 1000)


CHAIN = [(f"e{index}", "next", f"e{index + 1}") for index in range(12)]


@pytest.mark.parametrize(
    ("rows", "word"),
    [
        ([("wer", "tut", "was"), *CHAIN], "input.header"),
        ([(h, t, r) for h, r, t in CHAIN], "input.columns=[0,2,1]"),
        ([("head", "relation", "tail", "true"), *((*row, i % 2) for i, row in enumerate(CHAIN))], "input.truth=true"),
        ([("head", "relation", "tail"), *CHAIN, ("two", "words", "next", "e1")], "line 14: 4 fields"),
    ],
)
def test_a_doubtful_layout_is_refused(read, rows, word):
    with pytest.raises(UserError, match=re.escape(word)):
        read("".join("\t".join(map(str, row)) + "\n" for row in rows))


def test_ignored_columns_without_names_get_a_warning(read, caplog):
    assert triples(read(CLEAN.replace("\n", "\t2024\n"))) == TRIPLES
    assert "ignored column 3" in caplog.text


def test_a_clean_file_gets_no_warning(dump, caplog):
    resolve_input(dump, InputOptions()).read()
    assert caplog.text == ""
