"""Gives each worker a neighbour sampler over lists that its machine holds once."""

import importlib.util
from functools import partial

from kg_dist.config.schema import Config
from kg_dist.distributed.group import Group
from kg_dist.graph.adjacency import Adjacency, map_adjacency, write_adjacency
from kg_dist.graph.options import lists_needed
from kg_dist.sampling.neighbours import NeighbourSampler, TorchSampler
from kg_dist.store.graph import PreparedGraph


def sampler_name(config: Config) -> str:
    """DGL samples on the host, so a GPU that can draw for itself uses it only when asked to."""
    is_dgl = importlib.util.find_spec("dgl") and not (config.cluster.gpu and config.cluster.captures)
    return config.router.sampler or ("dgl" if is_dgl else "torch")


def open_sampler(config: Config, graph: PreparedGraph, group: Group) -> NeighbourSampler | None:
    """Collective. None for an encoder that uses no neighbours."""
    if not config.model.encoder_traits.uses_neighbours:
        return None
    write = partial(write_adjacency, graph, *lists_needed(graph, config))
    with group.folder_of_machine("kg-dist-neighbours-", write) as folder:
        return sampler_over(config, map_adjacency(folder))


def sampler_over(config: Config, adjacency: Adjacency) -> NeighbourSampler:
    if sampler_name(config) == "torch":
        return TorchSampler(adjacency, config.router.neighbours)
    from kg_dist.sampling.dgl_sampler import DglSampler

    return DglSampler(adjacency, config.router.neighbours)
