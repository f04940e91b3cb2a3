"""Every built-in pair of encoder and scorer, under the suite that they inherit."""

import itertools

from pair_suite import PairSuite

from kg_dist.config.registry import ENCODERS, SCORERS


class TestRouterDistMult(PairSuite):
    encoder, scorer, floats = "router", "distmult", 16


class TestRouterSimplE(PairSuite):
    encoder, scorer, floats = "router", "simple", 32


class TestRouterQuatE(PairSuite):
    encoder, scorer, floats = "router", "quate", 64


class TestRouterComplEx(PairSuite):
    encoder, scorer, floats = "router", "complex", 32


class TestRouterTransE(PairSuite):
    encoder, scorer, floats = "router", "transe", 16


class TestRouterTranSparse(PairSuite):
    encoder, scorer, floats = "router", "transparse", 16


class TestPlainDistMult(PairSuite):
    encoder, scorer, floats = "plain", "distmult", 16


class TestPlainSimplE(PairSuite):
    encoder, scorer, floats = "plain", "simple", 32


class TestPlainQuatE(PairSuite):
    encoder, scorer, floats = "plain", "quate", 64


class TestPlainComplEx(PairSuite):
    encoder, scorer, floats = "plain", "complex", 32


class TestPlainTransE(PairSuite):
    encoder, scorer, floats = "plain", "transe", 16


class TestPlainTranSparse(PairSuite):
    encoder, scorer, floats = "plain", "transparse", 16


class TestRouterRotatE(PairSuite):
    encoder, scorer, floats = "router", "rotate", 32


class TestPlainRotatE(PairSuite):
    encoder, scorer, floats = "plain", "rotate", 32


def test_every_pair_has_joined_the_suite():
    joined = {(suite.encoder, suite.scorer) for suite in PairSuite.__subclasses__()}
    assert joined >= set(itertools.product(ENCODERS.built_in, SCORERS.built_in))
