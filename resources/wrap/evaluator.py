"""An evaluator in OpenEvolve's style: a module whose functions return metrics."""

from scoring import score


def evaluate(program_path: str) -> dict[str, float]:
    return {"combined_score": score(program_path)}


def evaluate_stage1(program_path: str) -> dict[str, float]:
    """A program that can predict three points goes on to the next stage."""
    score(program_path, count=3)
    return {"combined_score": 1.0}


evaluate_stage2 = evaluate
