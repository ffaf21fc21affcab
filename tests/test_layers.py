"""Imports point down the layers only."""

import ast
from pathlib import Path

import jaxcollapse

ROOT = Path(jaxcollapse.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"figures"},
    {"plots"},
    {"kernels", "datasets"},
    {"driver"},
    {"sampling", "theory"},
    {"workflows"},
    {"sources"},
    {"estimators"},
    {"linalg", "descent", "workers"},
    {"core"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_parts(path):
    package = ("jaxcollapse", *path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = (*base, *filter(None, (node.module or "").split(".")))
            if module[0] == "jaxcollapse":
                yield from ((*module, alias.name)[1] for alias in node.names)


def test_imports_point_down():
    upward = [
        f"{path.relative_to(ROOT)} imports {part}"
        for path in ROOT.rglob("*.py")
        for own in [path.relative_to(ROOT).parts[0].removesuffix(".py")]
        for part in imported_parts(path)
        if part != own and DEPTH[part] <= DEPTH[own]
    ]
    assert not upward


def test_every_public_name_loads():
    assert all(hasattr(jaxcollapse, name) for name in jaxcollapse.__all__)
    assert not [name for name in jaxcollapse.__all__ if name.startswith("test")]
