import json
import statistics


def judge(case, bins):
    """1 if no packing could have fewer bins, and 0 if this one is not valid."""
    bins = [list(items) for items in bins]  # read the result once; check and score that copy
    is_valid = sorted(size for items in bins for size in items) == sorted(case["items"])
    is_valid = is_valid and all(sum(items) <= case["capacity"] for items in bins)
    return -(-sum(case["items"]) // case["capacity"]) / len(bins) if is_valid else 0


def evaluate(candidate, data):
    scores = []
    for case in json.loads((data / "cases.json").read_text("utf-8-sig")):
        try:
            with candidate.episode(timeout=5) as program:  # a new jail; the limit is for each call
                scores.append(judge(case, program.solve(case["items"], case["capacity"])))
        except (candidate.Fault, TypeError, ValueError):  # it failed, or gave no lists of numbers
            scores.append(0)
    return {"combined_score": statistics.mean(scores)}
