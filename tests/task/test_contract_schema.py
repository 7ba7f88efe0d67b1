"""The contract's published schema is written by hand, so it is held to the real parser."""

import copy
import json
import os

import pytest
from jsonschema import Draft202012Validator

from support.authoring import contract
from support.lab import EXAMPLE, ROOT

SCHEMA = json.loads((ROOT / "docs/schemas/contract.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
VECTORS = ROOT.parent / "shared/vectors/contracts"
# A JSON Schema cannot compare one value with another.
COMPARISONS = ["is also at", "is not in", "is never reset", "add up", "resets, but", "first seed"]
TEXTS = [0, " ", "test", "Main", "GPU", "../a"]
VALUES = {
    str: TEXTS,
    type(None): TEXTS,
    int: [True, -1, 0, 0.5, 119, 10**7 + 1],
    bool: [0],
    list: [[], {}],
    dict: [[], {}],
}


def test_real_contracts_are_valid():
    Draft202012Validator.check_schema(SCHEMA)
    theirs = list(VECTORS.glob("*.json"))
    assert theirs or not os.environ.get("PARLATORY_REQUIRE_VECTORS")
    for path in [*ROOT.glob("resources/tasks/*/task_contract.json"), *theirs]:
        VALIDATOR.validate(json.loads(path.read_text()))


def places(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node))[:1]:
            yield path, key, type(node[key])
            yield from places(node[key], (*path, key))


def variants(original, section):
    """The contract with one value of a section changed, removed or added."""
    for parents, last, kind in places({section: original[section]}):
        for value in [*VALUES[kind], None, "remove", *["add"] * (kind is dict)]:
            node = variant = copy.deepcopy(original)
            for key in parents:
                node = node[key]
            if value == "remove":
                del node[last]
            else:
                node[last] = {**node[last], "zzz": 1} if value == "add" else value
            yield f"{parents} {last} {value!r}", variant


@pytest.mark.parametrize("section", SCHEMA["properties"])
def test_the_schema_and_the_parser_agree(own_lab, section):
    original = contract(EXAMPLE)
    original["provenance"]["dependencies"] = [{"name": "a", "version": "1"}]
    for change, variant in variants(original, section):
        # With no other file beside it, only the contract's own rules have a place in it.
        task = own_lab.write("task/task_contract.json", json.dumps(variant)).parent
        lines = own_lab("rank", task).stderr.splitlines()
        refusals = [it for it in lines if ".json: $" in it and "does not exist" not in it]
        if VALIDATOR.is_valid(variant):
            assert all(any(words in it for words in COMPARISONS) for it in refusals), change
        else:
            assert refusals, change
