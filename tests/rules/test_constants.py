"""Rules with constants as reasons, against counting the facts."""

import random
import re

import pytest

import kg_dist

REASON = r"(\w+) (\S+) (\w+), and (\d+) of the (\d+) others with that link have (\S+) (\w+)"


def holders(facts, arrow, end):
    relation = arrow.strip("<->[]")
    return (
        {row[0] for row in facts if row[1:] == (relation, end)}
        if arrow[0] == "-"
        else {row[2] for row in facts if row[:2] == (end, relation)}
    )


@pytest.mark.parametrize("symmetric", [[], ["knows"]])
def test_the_counts_are_those_of_the_graph(tmp_path, symmetric):
    draw, people = random.Random(0), [f"P{n}" for n in range(80)]
    rows = {(person, "is", f"J{n % 4}{draw.randrange(4)}") for n, person in enumerate(people) for _ in range(3)}
    rows |= {(*pair[:1], "knows", pair[1]) for pair in (draw.sample(people[:30], 2) for _ in range(150))}
    options = {"train.epochs": 1, "rules.length": 1, "split.symmetric": symmetric}
    model = kg_dist.load(kg_dist.run(sorted(rows), out=tmp_path, options=options))
    facts = rows | {row[::-1] for row in rows if row[1] in symmetric}
    asked = [(person, relation, "?") for person in people[:20] for relation in ("is", "knows")]
    answers = model.predict_many(asked, k=4, why=True, include_known=True).drop_nulls("reason")
    counted = [(row, found) for row in answers.rows(named=True) if (found := re.fullmatch(REASON, row["reason"]))]
    assert len(counted) > 60
    for row, found in counted:
        entity, arrow, end, agreeing, others, concluded, answer = found.groups()
        have = holders(facts, arrow, end)
        assert entity in have and {entity, answer} == {row["head"], row["tail"]} and (arrow, end) != (concluded, answer)
        assert (int(others), int(agreeing)) == (len(have) - 1, len(have & holders(facts, concluded, answer) - {entity}))


def test_the_reason_is_the_kind_of_evidence_that_raised_the_answer(tmp_path):
    """Singers write songs. Friends share an occupation only by chance, which makes paths that tell nothing."""
    draw, people = random.Random(0), [f"P{n}" for n in range(400)]
    rows = {(person, "is", f"{job}{n % 10}") for n, person in enumerate(people) for job in ("singer", "writer")}
    rows |= {(person, "knows", draw.choice(people)) for person in people for _ in range(6)}
    options = {"train.epochs": 1, "model.dim": 8, "rules.length": 2, "split.valid": 0.2, "text.enabled": False}
    missing = [(f"P{n}", "is", f"writer{n % 10}") for n in range(40)]
    model = kg_dist.load(kg_dist.run(sorted(rows - set(missing)), out=tmp_path, options=options))
    with_path = [row for row in missing if len(model.paths(head=row[0], relation="is", tail=row[2]))]
    reasons = [
        model.predict(head=head, relation="is", candidates=[tail], why=True)["reason"].item()
        for head, _, tail in with_path
    ]
    assert len(reasons) > 10 and all("others with that link" in reason for reason in reasons)
