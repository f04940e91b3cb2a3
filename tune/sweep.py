#!/usr/bin/env python3
"""The Ray job's entry: `kg-dist tune` with the same arguments."""

import sys

from kg_dist.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
