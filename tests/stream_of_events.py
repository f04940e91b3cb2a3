"""People who call their current friend again and again, and visit whoever called them the day before."""

import datetime
import random

import polars as pl

FIRST_DAY, DAYS = datetime.date(2020, 1, 1), 60
BY_TIME = {"input.time": "day", "split.by": "time", "split.valid_from": "2020-02-10", "split.test_from": "2020-02-20"}
BY_TIME |= {"model.dim": 8, "train.epochs": 2}


def stream():
    draw, people, rows, callers = random.Random(0), [f"p{number}" for number in range(40)], set(), []
    friends = {}
    for day in (FIRST_DAY + datetime.timedelta(number) for number in range(DAYS)):
        rows |= {(called, "visits", caller, day) for caller, called in callers if draw.random() < 0.7}
        for person in people:
            if person not in friends or draw.random() < 0.15:
                friends[person] = draw.choice([other for other in people if other != person])
        callers = [(person, friends[person]) for person in draw.sample(people, 12)]
        rows |= {(caller, "calls", called, day) for caller, called in callers}
    return pl.DataFrame(sorted(rows), ["head", "relation", "tail", "day"], orient="row")
