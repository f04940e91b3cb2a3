"""Whatever happens to a run's files, no command answers wrongly, and none destroys what is left."""

import json
import math
import os
import random
import shutil
import struct

import pytest
from helpers import CHECKOUT, assert_same_model, clustered_triples, contents, write_tsv

import kg_dist
from kg_dist.store import model as model_folder

OPTIONS = {"model.dim": 8, "train.epochs": 3, "split.valid": 0.1, "prepare.partitions": 2}
TRIPLE = {"head": "thing 0.0", "relation": "in", "tail": "cluster 0"}
COMMANDS = {
    "predict": lambda run: kg_dist.load(run).predict(head="thing 0.0", relation="before", why=True).rows(),
    "score": lambda run: kg_dist.load(run).score([tuple(TRIPLE.values())]).rows(),
    "explain": lambda run: kg_dist.load(run).explain(**TRIPLE).rows(),
    "similar": lambda run: kg_dist.load(run).similar("thing 0.0").rows(),
    "paths": lambda run: kg_dist.load(run).paths(**TRIPLE).rows(),
    "rules": lambda run: kg_dist.load(run).rules("in").rows(),
    "export": lambda run: contents(kg_dist.load(run).export(run.parent / os.urandom(8).hex())),
    "evaluate": kg_dist.evaluate,
}


@pytest.fixture(scope="module")
def whole(dump, tmp_path_factory):
    """A finished run, the same with one more epoch, and what each command gives for the first."""
    run = kg_dist.run(dump, out=tmp_path_factory.mktemp("whole") / "run", options=OPTIONS)
    longer = shutil.copytree(run.folder, run.folder.with_name("longer"))
    kg_dist.run(dump, out=longer, options=OPTIONS | {"train.epochs": 4})
    return run, longer, {name: command(run.folder) for name, command in COMMANDS.items()}


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole[0].folder, tmp_path / "run")


def damage(file, how, draw):
    content = bytearray(file.read_bytes())
    if how == "deleted":
        return file.unlink()
    if how == "cut":
        del content[draw.randrange(len(content) - 1) :]
    elif digits := [at for at, byte in enumerate(content) if file.suffix[1] in "jy" and chr(byte).isdigit()]:
        content[draw.choice(digits)] ^= 1  # Text that still parses is the harder case.
    else:
        content[draw.randrange(len(content))] ^= 1 << draw.randrange(8)
    return file.write_bytes(content)


def result_or_none(command, file):
    """None after a refusal that names the file."""
    try:
        return command()
    except kg_dist.UserError as refusal:
        assert file.name in str(refusal) and "\n" not in str(refusal)
        return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("KG_DIST_DAMAGE_SEEDS", 1))))
def test_any_one_damaged_file_gives_the_former_result_or_its_name(whole, dump, tmp_path, seed):
    (run, longer, former), draw = whole, random.Random(seed)
    names = sorted(name for name, content in contents(run.folder).items() if content)
    for number, name in enumerate(names):
        folder = shutil.copytree(run.folder, tmp_path / str(number) / "run")
        damage(file := folder / name, ("deleted", "cut", "altered")[(number + seed) % 3], draw)
        before = {key: result_or_none(lambda: command(folder), file) for key, command in COMMANDS.items()}  # noqa: B023
        assert all(found in (None, former[key]) for key, found in before.items()), name

        left, is_extended = contents(folder), draw.random() < 0.5
        options = OPTIONS | {"train.epochs": 3 + is_extended}
        again = result_or_none(lambda: kg_dist.run(dump, out=folder, options=options), file)  # noqa: B023
        if again is None:
            assert contents(folder) == left, name
        else:
            # From an earlier checkpoint, the longer run's rates take over sooner.
            if not is_extended or again.metrics["resumed_from_epoch"] == 3:
                assert_same_model(again, longer if is_extended else run)
            assert kg_dist.evaluate(folder) == again.metrics["test"], name
            assert is_extended or (again.metrics["test"], COMMANDS["predict"](folder)) == (
                run.metrics["test"],
                former["predict"],
            )


def test_a_deleted_model_is_rebuilt_from_the_checkpoint(whole, copy, dump):
    shutil.rmtree(copy / "model")
    with pytest.raises(kg_dist.UserError, match="rebuilds the model"):
        kg_dist.load(copy)
    kg_dist.run(dump, out=copy, options=OPTIONS)
    assert contents(copy / "model") == contents(whole[0].folder / "model")


def test_the_checkpoint_before_a_damaged_last_one_takes_its_place(whole, copy, dump, caplog):
    shutil.rmtree(copy / "model")
    damage(file := max(copy.glob("checkpoints/*/entities/*")), "altered", random.Random(0))
    again = kg_dist.run(dump, out=copy, options=OPTIONS)
    assert again.metrics["resumed_from_epoch"] == 2 and str(file) in caplog.text
    assert_same_model(again, whole[0])


@pytest.mark.report
@pytest.mark.parametrize("how", ["deleted", "cut", "altered"])
@pytest.mark.parametrize("name", ["history.jsonl", "metrics.json"])
def test_the_report_names_a_damaged_record(copy, name, how):
    damage(copy / name, how, random.Random(0))
    with pytest.raises(kg_dist.UserError, match=name):
        kg_dist.report(copy)


def test_a_cut_graph_of_release_1_does_not_replace_its_model(tmp_path):
    folder = shutil.copytree(CHECKOUT / "tests/stored/format-1", tmp_path / "run")
    graph = shutil.copytree(folder / "model/graph", tmp_path / "graph")
    damage(next(graph.glob("entities/*")), "cut", random.Random(0))
    before = contents(folder / "model")
    with pytest.raises(kg_dist.UserError, match=r"entities/part-\d+\.parquet is missing or damaged"):
        kg_dist.train(graph, out=folder, config=folder / "config.yaml", options={"train.epochs": 99})
    assert contents(folder / "model") == before


@pytest.mark.parametrize("how", ["cut", "not a number"])
def test_a_bad_vector_of_release_1_is_refused_without_a_checksum(tmp_path, how):
    folder = shutil.copytree(CHECKOUT / "tests/stored/format-1/model", tmp_path / "model")
    content = (file := next(folder.glob("vectors/*"))).read_bytes()
    file.write_bytes(content[:-4] + (b"" if how == "cut" else struct.pack("<f", math.nan)))
    with pytest.raises(kg_dist.UserError, match=f"{file.name} is missing or damaged"):
        kg_dist.load(folder).similar("Person::0")


@pytest.mark.parametrize("storage", ["disk", "object store"])
def test_a_model_that_was_written_wrongly_replaces_nothing(dump, tmp_path, request, monkeypatch, storage):
    out = tmp_path if storage == "disk" else request.getfixturevalue("bucket")
    run = kg_dist.run(dump, out=out, options=OPTIONS)
    former, write = COMMANDS["predict"](out), model_folder.write_tensors

    def write_and_lose(folder, name, tensors):
        checksums = write(folder, name, tensors)
        (folder / name).open("wb").close()
        return checksums

    with monkeypatch.context() as patch, pytest.raises(kg_dist.UserError, match="check the storage"):
        patch.setattr(model_folder, "write_tensors", write_and_lose)
        kg_dist.run(dump, out=run, options=OPTIONS | {"train.epochs": 4})
    assert COMMANDS["predict"](out) == former
    longer = kg_dist.run(dump, out=run, options=OPTIONS | {"train.epochs": 4})
    assert kg_dist.evaluate(out) == longer.metrics["test"]


def test_a_refused_run_leaves_no_graph_that_bars_the_right_command(graph, dump, tmp_path):
    other, options = write_tsv(tmp_path / "other.tsv", clustered_triples()[1:]), {"model.dim": 8, "train.epochs": 1}
    trained = kg_dist.train(graph.folder, out=tmp_path / "trained", options=options)
    with pytest.raises(kg_dist.UserError, match="another graph"):
        kg_dist.run(other, out=trained, options=options)
    assert not (trained.folder / "prepared").exists()

    options |= {"eval.candidate_type": "cluster"}
    with pytest.raises(kg_dist.UserError, match="no types"):
        kg_dist.run(dump, out=tmp_path / "new", options=options)
    assert kg_dist.run(dump, out=tmp_path / "new", options=options | {"input.type_separator": " "}).metrics["test"]


@pytest.mark.parametrize("asked_before", [None, *COMMANDS])
@pytest.mark.parametrize("release", ["this", "1"])
def test_a_loaded_model_answers_as_loaded_or_says_that_its_folder_changed(
    whole, copy, monkeypatch, asked_before, release
):
    if release == "1":
        for manifest in copy.glob("model/**/manifest.json"):
            content = json.loads(manifest.read_text())
            manifest.write_text(json.dumps({key: value for key, value in content.items() if "checksum" not in key}))
    monkeypatch.chdir(copy)
    model, former = kg_dist.load("."), whole[2]
    monkeypatch.chdir(copy.parent)
    monkeypatch.setattr(kg_dist, "load", lambda run: model, raising=False)
    commands = COMMANDS | {"evaluate": lambda run: kg_dist.evaluate(model)}
    assert asked_before is None or commands[asked_before](copy) == former[asked_before]
    shutil.rmtree(copy / "model")
    shutil.copytree(whole[1] / "model", copy / "model")
    for name, command in commands.items():
        try:
            assert command(copy) == former[name]
        except kg_dist.UserError as refusal:
            assert "has changed since it was loaded" in str(refusal)
