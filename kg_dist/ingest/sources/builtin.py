"""The built-in graph: invented people, each with one to three known roles.

A role puts a person in one circle (a band, a lab, a club, a party), and every link comes from exactly one role. So
held-out links can be predicted, and routing's components can be compared with the roles.
"""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

_GIVEN_NAMES = (
    "Ada Bruno Chidi Dara Elif Farid Greta Hugo Imani Jonas Keiko Luca Mira Nils Omar Priya Rosa Sami Tove Uma"
)
_FAMILY_NAMES = (
    "Abara Brandt Costa Dahl Eze Fontaine Gill Haddad Ito Jansen Kovac Lindqvist Moreau Novak Okafor Petrov Quinn "
    "Reyes Sato Tanaka"
)
_TOWNS = "Alderby Brackwater Coldharbour Dunmere Eastfell Foxholt Greyhaven Highmoor"
_CIRCLES_PER_TOWN = 3


class Role(NamedTuple):
    name: str
    circle: str
    membership: str
    tie: str
    practice: str
    subjects: tuple[str, ...]


ROLES = (
    Role("musician", "Band", "plays_in", "performs_with", "plays_genre", ("Jazz", "Folk", "Soul", "Punk", "Tango")),
    Role("scientist", "Lab", "works_at", "writes_with", "studies", ("Optics", "Botany", "Logic", "Geology", "Ecology")),
    Role("athlete", "Club", "competes_for", "trains_with", "competes_in", ("Rowing", "Judo", "Tennis", "Golf", "Polo")),
    Role(
        "activist", "Union", "belongs_to", "marches_with", "fights_for", ("Housing", "Parks", "Transit", "Art", "Pay")
    ),
)


class Link(NamedTuple):
    head: str
    relation: str
    tail: str
    role: str
    """The role that this link comes from."""


def builtin_links(seed: int = 0) -> list[Link]:
    # Only `random()` is used: it alone is promised to give the same numbers in every Python.
    draw = random.Random(seed).random
    people = [" ".join(name) for name in itertools.product(_GIVEN_NAMES.split(), _FAMILY_NAMES.split())]
    circles = list(itertools.product(_TOWNS.split(), range(_CIRCLES_PER_TOWN)))
    members: dict[tuple[Role, str, int], list[str]] = {}
    for person in people:
        for role in sorted(ROLES, key=lambda _: draw())[: 1 + int(3 * draw())]:
            members.setdefault((role, *circles[int(len(circles) * draw())]), []).append(person)

    def circle_links(role: Role, town: str, number: int, persons: list[str]) -> Iterator[tuple[str, str, str]]:
        subject = role.subjects[(_TOWNS.split().index(town) + number) % len(role.subjects)]
        circle = f"{town} {subject} {role.circle}"
        yield circle, "based_in", town
        yield circle, "known_for", subject
        for person in persons:
            yield person, role.membership, circle
            yield person, role.practice, subject
        yield from ((one, role.tie, other) for one, other in itertools.permutations(persons, 2) if draw() < 0.6)

    return [Link(*link, key[0].name) for key, persons in members.items() for link in circle_links(*key, persons)]
