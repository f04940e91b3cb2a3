"""How much of a neighbourhood one program of the routing kernel can hold. This needs no Triton."""

import math

# The fastest on an H100. Fewer warps share less memory in each sum, until their registers run out.
FORWARD_FLOATS_PER_WARP, BACKWARD_FLOATS_PER_WARP, _MOST_WARPS = 2048, 1024, 16
_LARGEST_TILE = 32_768


def routing_tile(fanout: int, components: int, size: int) -> list[int] | None:
    """The three, each rounded up to a power of two. None if such a tile would not stay in registers."""
    tile = [1 << (max(1, length) - 1).bit_length() for length in (fanout, components, size)]
    return tile if math.prod(tile) <= _LARGEST_TILE else None


def warps_for(floats: int, floats_per_warp: int) -> int:
    return min(max(1, floats // floats_per_warp), _MOST_WARPS)
