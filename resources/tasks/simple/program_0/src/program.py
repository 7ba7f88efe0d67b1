def solve(items: list[int], capacity: int) -> list[list[int]]:
    """Packs the items into bins of this capacity. Fewer bins score higher."""
    return [[size] for size in items]
