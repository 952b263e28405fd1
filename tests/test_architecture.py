"""Imports run one way, down the list of layers."""

import ast
from pathlib import Path

import pytest

import jobpool

LAYERS = [["cli"], ["monitor", "daemon"], ["engines"], ["pool", "queue"], ["config"]]
SOURCE = Path(jobpool.__file__).parent


def imports_of(package):
    for file in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")


@pytest.mark.parametrize("package", [package for layer in LAYERS for package in layer])
def test_a_package_imports_only_from_layers_below(package):
    depth = next(number for number, layer in enumerate(LAYERS) if package in layer)
    allowed = {package, *(name for layer in LAYERS[depth + 1 :] for name in layer)}
    used = {name[1] for name in imports_of(package) if name[0] == "jobpool" and name[1:]}
    assert package in used
    assert used <= allowed


def test_the_pool_knows_neither_redis_nor_rq():
    assert not {name[0] for name in imports_of("pool")} & {"redis", "hiredis", "rq"}
