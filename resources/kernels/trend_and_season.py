# A closure for the greenhouse benchmark: a line, a slow bend in it, short-lived departures from
# both, and a season that may drift. The settings were chosen on train.
def base(kind: str, variance: float, lengthscale: float) -> dict[str, object]:
    return {"op": "base", "kind": kind, "variance": variance, "lengthscale": lengthscale}


def closure_tree(parameters: dict[str, object]) -> dict[str, object]:
    line = {"op": "base", "kind": "linear", "variance": 4.0}
    # Each record is squeezed into [0, 1], so a year has another length in each of the three.
    years = [
        dict(base("periodic", 1.0, 1.0), period=12 / (months - 1)) for months in (569, 514, 304)
    ]
    season = {
        "op": "product",
        "children": [base("rbf", 0.002, 1.0), {"op": "sum", "children": years}],
    }
    return {
        "op": "sum",
        "children": [line, base("rbf", 4.0, 0.5), base("matern32", 0.001, 0.05), season],
    }
