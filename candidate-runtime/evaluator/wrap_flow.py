"""Finds whether an inexact timing can reach the score, or is only reported.

It is a taint analysis with points-to sets. It runs the evaluator's source on sets of possible
values, without regard to order, until they stop growing. Each call of a function has variables of
its own. What it has no model for passes on all that it is given, or raises `Unknown`.
"""

from __future__ import annotations

import ast
import os
from typing import Any

from wrap_flow_calls import Calls
from wrap_flow_values import (
    PLAIN,
    SCORE,
    Constant,
    Keywords,
    Object,
    Unknown,
)


class Flow(Calls):
    def reaches_score(self, function: str | None, keywords: dict[str, Any], is_mean: bool) -> bool:
        """Without `function`, the evaluator is a script."""
        self.keys = (SCORE,) if function else (SCORE, "correct")
        growth = -1
        try:
            while growth != (growth := self.growth):
                self.imported = set()
                module = self._module(self.evaluator)
                if function:
                    self._enter(module, function, keywords, is_mean)
        except Unknown:
            raise
        except Exception as error:
            raise Unknown("the evaluator's source") from error
        if self.unseen:
            file, line, _ = min(self.unseen, key=str)
            raise Unknown(f"line {line} of {os.path.basename(file)}")
        if not self.score:
            raise Unknown("the code that makes the score")
        return bool(self._taint(self.score))

    def _enter(self, module: Object, function: str, given: dict[str, Any], is_mean: bool) -> None:
        keywords: Keywords = {
            key: {Constant(it) if type(it) in (int, float) else PLAIN} for key, it in given.items()
        }
        call = self._once("entry", lambda: ast.Call(ast.Name(function), [], []))
        result = self._apply(call, self._get({module}, function), [{PLAIN}], keywords)
        holders = {it for it in result if isinstance(it, Object) and it.kind != "dict"}
        records = {it for it in holders if "metrics" in it.fields}
        metrics = (result - records) | self._get(records, "metrics")
        self._grow(self.score, metrics if is_mean else self._get(metrics, SCORE))
