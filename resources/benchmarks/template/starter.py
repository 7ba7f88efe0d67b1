# A smooth kernel plus a straight trend. `kernel score --tune space.json` tunes its two parameters.
def closure_tree(parameters: dict[str, float]) -> dict[str, object]:
    smooth = {"op": "base", "kind": "matern32", "lengthscale": parameters.get("lengthscale", 0.7)}
    trend = {"op": "base", "kind": "linear", "variance": parameters.get("trend", 1.0)}
    return {"op": "sum", "children": [smooth, trend]}
