import bz2
import gzip

import pyarrow as pa
import pytest
from helpers import write_tsv
from hypothesis import given
from hypothesis import strategies as st

from kg_dist import UserError
from kg_dist.config import InputOptions
from kg_dist.ingest import lines
from kg_dist.ingest.inputs import resolve_input

CLEAN = "owl\teats\tvole\nfox\teats\tvole\nvole\tlives in\tSüd Feld\n"
TRIPLES = [("owl", "eats", "vole"), ("fox", "eats", "vole"), ("vole", "lives in", "Süd Feld")]


@pytest.fixture
def read(tmp_path):
    def call(content, name="dump.tsv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return resolve_input([tmp_path / name]).read(InputOptions(**options))

    return call


def triples(dump):
    return dump.rows.filter("true").select("head", "relation", "tail").rows()


def splits(*arguments):
    rows = resolve_input(arguments).read(InputOptions()).rows
    return {head: (split, true) for head, split, true in rows.select("head", "split", "true").rows()}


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
        "".join(f"\ufeffs\tp\to\n{line}\n" for line in CLEAN.splitlines()),
        "id\tobject\trelation\tsubject\tpredicate\n" + "".join(f"\t{t}\tx\t{h}\t{r}\n" for h, r, t in TRIPLES),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, content):
    assert triples(read(content)) == TRIPLES


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("DUMP.TSV.GZ", lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:])),
        ("dump.txt.bz2", bz2.compress),
        ("[odd] name=1.sif.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(read, name, compress):
    assert triples(read(compress(CLEAN.encode()), name)) == TRIPLES


def test_labels_stay_text(read):
    rows = [("NA", "null", "007"), ("7", "1e5", "1.0"), ('"a', "b,c;d", 'e"'), ("#tag", "is", "x\x85y\u2028z")]
    assert triples(read("".join("\t".join(row) + "\n" for row in rows))) == rows


LABELS = st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r\0\ufeff"), min_size=1).filter(str.strip)


@given(rows=st.lists(st.tuples(LABELS, LABELS, LABELS), min_size=1, max_size=8))
def test_any_labels_come_back(read, rows):
    assert triples(read("".join("\t".join(row) + "\n" for row in rows), header=False, trim=False)) == rows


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
        (CLEAN.replace("\t", ","), "dump.csv", ["line 1", "tab-separated"]),
        ("<a>\t<b>\t<c> .\n", "dump.nt", [".nt", "tab-separated"]),
        (gzip.compress(CLEAN.encode())[:-12], "dump.tsv.gz", ["whole"]),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, name, words):
    with pytest.raises(UserError) as refusal:
        read(content, name)
    assert [word for word in [name, *words] if word not in str(refusal.value)] == []


def test_bad_rows_can_be_skipped_and_are_counted(read):
    dump = read("orphan\n" + CLEAN + "\tr\tb\na\tr\t \n", bad_rows="skip")
    assert (triples(dump), dump.skipped_rows) == (TRIPLES, 3)


@pytest.mark.parametrize("block", [1, 7, 30])
def test_block_boundaries_change_neither_rows_nor_line_numbers(read, monkeypatch, block):
    monkeypatch.setattr(lines, "BLOCK", block)
    content = ("# A title\n\nhead\trelation\ttail\n" + CLEAN).replace("\n", "\r\n")
    assert triples(read(content)) == TRIPLES
    with pytest.raises(UserError, match="line 8:"):
        read(content + "\r\nfox\teats\r\n")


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
        ([(index, *row[:2]) for index, row in enumerate(CHAIN)], "row numbers"),
        ([(h, t, r) for h, r, t in CHAIN], "input.columns=[0,2,1]"),
        ([(*row, "2024-01-01") for row in CHAIN], "ignored column 3"),
        ([("head", "relation", "tail", "true"), *((*row, i % 2) for i, row in enumerate(CHAIN))], "read as true"),
        ([("head", "relation", "tail"), *CHAIN, ("two", "words", "next", "e1")], "more fields than the header"),
    ],
)
def test_a_doubtful_layout_gets_a_warning(read, caplog, rows, word):
    read("".join("\t".join(map(str, row)) + "\n" for row in rows))
    assert word in caplog.text


def test_a_clean_file_gets_no_warning(dump, caplog):
    resolve_input([dump]).read(InputOptions())
    assert caplog.text == ""


@pytest.mark.parametrize(
    "names",
    [
        ("Train.txt", "Dev.txt", "TEST.TXT"),
        ("kg-train.tsv", "kg-validation.tsv", "kg-test.tsv"),
        ("train/part-0.tsv", "valid/part-0.tsv", "test/part-0.tsv"),
    ],
)
def test_a_split_folder_keeps_its_split(tmp_path, names):
    for name, head in zip(names, "abc", strict=True):
        write_tsv(tmp_path / name, [(head, "likes", "z")])
    expected = {"a": ("train", True), "b": ("valid", True), "c": ("test", True)}
    assert splits(tmp_path) == splits(*tmp_path.iterdir()) == splits(tmp_path / "*") == expected


def test_other_files_in_a_split_folder_are_named_and_negatives_are_false(tmp_path, caplog):
    for name, head in {"train": "a", "test": "b", "test_negatives": "c", "train_sample": "d", "notes": "e"}.items():
        write_tsv(tmp_path / f"{name}.txt", [(head, "likes", "z")])
    assert splits(tmp_path) == {"a": ("train", True), "b": ("test", True), "c": ("test", False)}
    assert "train_sample.txt" in caplog.text
    assert "notes.txt" in caplog.text


def test_a_folder_of_parts_is_one_graph(tmp_path):
    for name, head in {"part-0.tsv": "a", "year=1/part-1.tsv": "b", "_SUCCESS": "c", ".part-0.crc": "d"}.items():
        write_tsv(tmp_path / name, [(head, "likes", "z")])
    assert splits(tmp_path) == {"a": (None, True), "b": (None, True)}


def test_a_missing_input_gets_the_nearest_file_or_benchmark(dump):
    with pytest.raises(UserError, match=r"Did you mean .*clusters\.tsv"):
        resolve_input([dump.with_name("cluster.tsv")])
    with pytest.raises(UserError, match="Did you mean fb15k-237"):
        resolve_input(["fb15k237"])
