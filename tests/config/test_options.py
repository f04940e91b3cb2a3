import pytest
from helpers import CHECKOUT

from kg_dist import UserError
from kg_dist.cluster.capacity import Machine, threads_per_worker
from kg_dist.config import defaults
from kg_dist.config.parsing import build_config, choices, describe_options, load_config, parse_assignments, shipped
from kg_dist.config.schema import FIELDS, ClusterOptions
from kg_dist.graph.options import resolve_for_graph


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train.epoch=3", ["train.epoch", "train.epochs"]),
        ("epochs=3", ["train.epochs"]),
        ("model.components=2", ["router.components"]),
        ("model.scorer=DistMul", ["model.scorer=distmult"]),
        ("router.sampler=dlg", ["router.sampler=dgl"]),
        ("router.components=3", ["router.components=3", "model.dim=100", "router.components=4", "model.dim=99"]),
        ("train.lr=-1", ["train.lr=-1", "greater than 0"]),
        ("train.lr=nan", ["train.lr=nan", "finite"]),
        ("train.epochs=2.5", ["train.epochs=2.5", "integer"]),
        ("transparse.theta_min=1.5", ["transparse.theta_min"]),
        ("transparse.norm=3", ["transparse.norm"]),
        ("split.valid=0.5 split.test=0.5", ["split.valid", "nothing to train on"]),
        ("router.neighbours=32 prepare.fanout=8", ["router.neighbours=8", "prepare.fanout=32"]),
        ("model.scorer=transparse train.epochs=4 transparse.warm_epochs=4", ["transparse.warm_epochs=3"]),
        ("cluster.engine=local cluster.workers=2", ["cluster.engine=ray"]),
        ("cluster.workers=100000", ["cluster.workers=100000", "CPU"]),
        ("cluster.workers=100000 cluster.gpu=true", ["GPU"]),
        ("cluster.address=127.0.0.1:9", ["127.0.0.1:9", "cluster.address"]),
        ("input.encoding=klingon", ["input.encoding", "utf-16"]),
        ("input.columns=[0,0,1]", ["input.columns", "different"]),
        ("input.columns=[0,1]", ["input.columns", "input.relation"]),
        ("--config no-such-recipe", ["no-such-recipe", "quick"]),
    ],
)
def test_a_bad_option_is_refused_before_any_work(cli, dump, tmp_path, arguments, words):
    status, out, err = cli("run", dump, *arguments.split(), "--out", tmp_path / "out")
    assert (status, out) == (2, "")
    assert [word for word in words if word not in err] == []
    assert len(err.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_components_need_not_divide_a_plain_models_dimension():
    assert build_config({"model.encoder": "plain", "model.dim": 7}).model.dim == 7


def test_arguments_override_a_file_with_nested_or_dotted_keys(tmp_path):
    file = tmp_path / "options.yaml"
    file.write_text("\ufefftrain:\r\n  lr: 1e-3\r\n  epochs: 4\r\n  loss: bce\r\nmodel.dim: 8\r\n", encoding="utf-8")
    config = load_config(file, parse_assignments(["train.epochs=9", "train.loss=auto"]))
    assert config.given() == {"train.lr": 0.001, "train.epochs": 9, "model.dim": 8}


@pytest.mark.parametrize("text", ["train: [", "- a list", "train.epochs=3", "train: 3"])
def test_a_file_without_options_is_refused(tmp_path, text):
    (tmp_path / "options.yaml").write_text(text)
    with pytest.raises(UserError, match=r"options\.yaml|no option train"):
        load_config(tmp_path / "options.yaml")


def test_column_names_stay_text_and_positions_become_numbers():
    assert build_config(parse_assignments(["input.columns=[no, 2, null]"])).input.columns == ["no", 2, "null"]


@pytest.mark.parametrize("name", shipped("--config"))
def test_every_recipe_loads(name):
    assert load_config(name).given()


@pytest.mark.parametrize("scorer", choices("model.scorer"))
def test_settling_leaves_no_stand_in_and_keeps_what_was_given(scorer):
    config = defaults.for_preparation(build_config({"model.scorer": scorer, "model.scale": 7}))
    given = defaults.for_training(config, entities=1000, train_triples=20_000).chosen()
    automatic = {key for key, field in FIELDS.items() if field.is_automatic and field.field.default is not None} - {
        "rules.length",
        "text.enabled",
        "text.steps",
    }
    assert automatic - set(given) == {"prepare.partitions"}
    assert given["model.scale"] == 7


@pytest.mark.parametrize(("both_ways", "weight"), [(False, 1.0), (True, 0.1)])
def test_neighbours_weigh_little_where_held_out_links_are_in_train_the_other_way(prepare, both_ways, weight):
    links = [(f"left {a}", "meets", f"right {b}") for a in range(20) for b in range(20)]
    # Too few are mutual for the relation to be symmetric, so the split parts the two directions.
    graph = prepare(links + [link[::-1] for link in links[:190] if both_ways])
    assert resolve_for_graph(build_config({}), graph).router.neighbour_weight == weight


def test_default_evaluation_takes_the_largest_benchmarks_whole_and_samples_huge_graphs():
    for entities, train, test in ((75_043, 316_232, 23_733), (14_951, 483_142, 59_071)):  # FB13 and FB15k.
        assert defaults.for_training(build_config({}), entities, train).eval.max_triples >= test
    assert defaults.for_training(build_config({}), 86_000_000, 338_000_000).eval.max_triples == 2012


def test_the_manual_lists_every_option_as_declared():
    page = (CHECKOUT / "docs" / "options.md").read_text(encoding="utf-8")
    rows = [line for line in page.splitlines() if line.startswith("| `") and line.split("`")[1] in FIELDS]
    declared = ["| `{key}` | {default} | {values} | {help} |".format(**option) for option in describe_options()]
    assert rows[: len(declared)] == declared


@pytest.mark.parametrize(
    ("options", "machines", "threads"),
    [
        ({"workers": 2}, [(8, 0)], 4),
        ({"workers": 3}, [(6, 0), (6, 0)], 3),
        ({"workers": 1}, [(64, 0)], 8),
        ({"workers": 4, "gpu": True}, [(32, 0), (8, 4)], 2),
    ],
)
def test_workers_get_the_largest_equal_share_that_can_be_placed(options, machines, threads):
    assert threads_per_worker(ClusterOptions(**options), [Machine(*sizes) for sizes in machines], "it") == threads


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"workers": 3, "gpu": True}, "cluster.workers=2"),
        ({"workers": 9}, "cluster.workers=8"),
        ({"workers": 2, "threads": 5}, "cluster.threads=4"),
    ],
)
def test_workers_that_cannot_be_placed_are_refused_with_the_nearest_that_can(options, fix):
    with pytest.raises(UserError, match=f"Use {fix}"):
        threads_per_worker(ClusterOptions(**options), [Machine(8, 2)], "it")


def aliases(levels, form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('?', f'*a{n}')}\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (aliases(8, "[?, ?, ?, ?, ?, ?, ?, ?, ?]"), "100,000 values"),
        (aliases(60, "{<<: [?, ?]}"), "100,000 values"),
        (aliases(2000, "{x: ?}"), "10 levels"),
        ("train: &a {lr: *a}", "contains itself"),
        ("seed: " + "[" * 100_000, "10 levels"),
        ("seed: 2020-13-45", "month must be"),
        ("seed: !!bool maybe", "cannot be read"),
    ],
    ids=range(7),
)
def test_yaml_beyond_the_limits_is_refused(tmp_path, text, words):
    (tmp_path / "options.yaml").write_text(text)
    with pytest.raises(UserError, match=words):
        load_config(tmp_path / "options.yaml")


def test_an_ordinary_alias_works(tmp_path):
    (tmp_path / "options.yaml").write_text("split: {relations: &asked [a, b]}\neval: {relations: *asked}")
    assert load_config(tmp_path / "options.yaml").eval.relations == ["a", "b"]


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("train.early_stopping", "lists them all"),
        ("trian.epochs", "mean train.epochs"),
        ("model.dims", "mean model.dim"),
    ],
)
def test_an_option_is_suggested_only_if_it_is_near(key, hint):
    with pytest.raises(UserError, match=hint):
        build_config({key: 1})


@pytest.mark.parametrize(("classes", "length"), [(1000, 5), (1, 2)])
def test_paths_are_short_where_all_of_them_would_meet_in_one_hub(prepare, classes, length):
    graph = prepare([(f"e{n}", "is a", f"class {n % classes}") for n in range(3000)])
    assert resolve_for_graph(build_config({}), graph).rules.length == length
