"""Each scorer's formula for one triple, and the router's, written apart from the product and in other terms."""

import math

import numpy as np


def distmult(h, r, t, **_):
    return sum(a * b * c for a, b, c in zip(h, r, t, strict=True))


def simple(h, r, t, **_):
    (h1, h2), (r1, r2), (t1, t2) = (np.split(vector, 2) for vector in (h, r, t))
    return (distmult(h1, r1, t2) + distmult(h2, r2, t1)) / 2


def complex_(h, r, t, **_):
    h, r, t = (real + 1j * imaginary for real, imaginary in (np.split(vector, 2) for vector in (h, r, t)))
    return (h * r * t.conj()).sum().real


def quate(h, r, t, **_):
    """A quaternion is a complex 2 × 2 matrix, and Hamilton's product is the matrix product."""

    def matrices(vector):
        return [
            np.array([[a + b * 1j, c + d * 1j], [-c + d * 1j, a - b * 1j]]) for a, b, c, d in vector.reshape(4, -1).T
        ]

    triples = zip(matrices(h), matrices(r), matrices(t), strict=True)
    return sum(np.trace(a @ b @ c.conj().T).real / 2 / np.sqrt(np.linalg.det(b).real) for a, b, c in triples)


def transe(h, r, t, norm=1, **_):
    return -(np.linalg.norm(h + r - t, ord=norm) ** norm)


def transparse(h, r, t, head_matrix, tail_matrix, norm=1):
    return transe(head_matrix @ h, r, tail_matrix @ t, norm)


def rotate(h, r, t, norm=1, **_):
    h, r, t = (real + 1j * imaginary for real, imaginary in (np.split(vector, 2) for vector in (h, r, t)))
    return -(np.abs(h * np.exp(1j * np.angle(r)) - t) ** norm).sum()


def tucker(h, r, t, core, **_):
    return sum(weight * h[i] * r[j] * t[k] for (i, j, k), weight in np.ndenumerate(core))


def dense_matrix(scorer, index):
    """One of a TranSparse scorer's matrices, from what it stores."""
    state = scorer.state_dict()
    entries = slice(*state["matrices.offsets"][index : index + 2])
    matrix = np.zeros(scorer.width**2)
    matrix[state["matrices.positions"][entries]] = state["matrices.values"][entries]
    return matrix.reshape(scorer.width, scorer.width)


def unit(vector):
    return vector / np.linalg.norm(vector)


def routed_by_loops(own, neighbours, iterations, weight, sharpness):
    """The paper's equations 1 to 5 for one part of one entity. own: [K, size]; neighbours: a list of such."""
    x = [unit(part) for part in own]
    sampled = [[unit(part) for part in neighbour] for neighbour in neighbours]
    p = x
    for _ in range(iterations):
        sums = list(x)
        for neighbour in sampled:
            powers = [math.exp(sharpness * p[k] @ neighbour[k] / math.sqrt(len(x[k]))) for k in range(len(x))]
            sums = [sums[k] + weight * powers[k] / sum(powers) * neighbour[k] for k in range(len(x))]
        p = [unit(total) for total in sums]
    return np.array(p)


FORMULAS = {
    "distmult": distmult,
    "simple": simple,
    "complex": complex_,
    "quate": quate,
    "transe": transe,
    "transparse": transparse,
    "rotate": rotate,
    "tucker": tucker,
}


def expected_score(config, scorer, h, relation, t):
    """h, t: NumPy vectors. Without reciprocal relations, this is the score from either side."""
    matrices = {"core": scorer.core.double().numpy()} if config.model.scorer == "tucker" else {}
    if config.model.scorer == "transparse":
        tail_index = relation + scorer.relation_count * (config.transparse.matrices == "separate")
        matrices = {"head_matrix": dense_matrix(scorer, relation), "tail_matrix": dense_matrix(scorer, tail_index)}
    r = scorer.relations[relation].detach().numpy()
    return config.model.scale * FORMULAS[config.model.scorer](h, r, t, norm=config.transparse.norm, **matrices)
