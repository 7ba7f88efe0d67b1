"""An evaluator in ShinkaEvolve's style: a script that leaves two files."""

import argparse
import json
from pathlib import Path

from scoring import score

parser = argparse.ArgumentParser()
parser.add_argument("--program_path", required=True)
parser.add_argument("--results_dir", required=True, type=Path)
arguments = parser.parse_args()

metrics = {"combined_score": score(arguments.program_path)}
arguments.results_dir.mkdir(parents=True, exist_ok=True)
(arguments.results_dir / "metrics.json").write_text(json.dumps(metrics))
(arguments.results_dir / "correct.json").write_text(json.dumps({"correct": True}))
