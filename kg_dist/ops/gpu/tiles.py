"""How much of a neighbourhood one program of the routing kernel can hold. This needs no Triton."""

import math

FLOATS_PER_WARP, MOST_WARPS = 512, 16


def routing_tile(fanout: int, components: int, size: int) -> list[int] | None:
    """The three, each rounded up to a power of two. None if such a tile would not stay in registers."""
    tile = [1 << (max(1, length) - 1).bit_length() for length in (fanout, components, size)]
    return tile if math.prod(tile) <= 4 * FLOATS_PER_WARP * MOST_WARPS else None
