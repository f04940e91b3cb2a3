"""Trains every encoder and scorer pair with default options but no rules, and prints a table of their filtered MRR.

Usage: python benchmarks/pairs.py INPUT [KEY=VALUE...]
"""

import sys
import tempfile
from pathlib import Path

import kg_dist
from kg_dist.config.parsing import choices, parse_assignments


def main(graph: str, *assignments: str) -> None:
    encoders, options = choices("model.encoder"), {"rules.enabled": False} | parse_assignments(assignments)
    print(f"| Scorer | {' | '.join(f'{encoder}, valid | {encoder}, test' for encoder in encoders)} |")
    print("|---" * (1 + 2 * len(encoders)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        prepared = kg_dist.prepare(graph, out=Path(scratch, "graph"), options=options)
        for scorer in choices("model.scorer"):
            figures = []
            for encoder in encoders:
                pair = {"model.encoder": encoder, "model.scorer": scorer}
                run = kg_dist.train(prepared, out=Path(scratch, f"{encoder}-{scorer}"), options=options | pair)
                figures += [f"{run.metrics[split]['filtered']['mrr']:.3f}" for split in ("valid", "test")]
            print(f"| `{scorer}` | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
