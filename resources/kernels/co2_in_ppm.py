# A closure for a monthly record whose input is the year, such as NOAA's CO2 file: a slow trend, a
# season that may drift, and short-lived departures from both. The variances are in squared ppm.
# It is written in the units of the data, so score it with --no-scale.
def base(kind: str, variance: float, lengthscale: float) -> dict[str, object]:
    return {"op": "base", "kind": kind, "variance": variance, "lengthscale": lengthscale}


def closure_tree(parameters: dict[str, object]) -> dict[str, object]:
    year = dict(base("periodic", 1.0, 1.3), period=1.0)
    season = {"op": "product", "children": [base("rbf", 6.0, 90.0), year]}
    return {
        "op": "sum",
        "children": [base("rbf", 4000.0, 60.0), season, base("matern32", 0.3, 1.0)],
    }
