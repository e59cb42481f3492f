"""What import-linter cannot check of the code's shape."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_bytes())
    for folder in ("store", "projections")
    for path in (ROOT / folder).rglob("*.py")
}
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}

# Both are documented: one is what `verify` gives, and the other what `import_file` gives.
SHARED_ON_PURPOSE = {"Report"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in OF_NAMED_TUPLES


def is_own(node):
    """Whether the expression is `self`, `cls` or `super()`."""
    called = node.func if isinstance(node, ast.Call) else node
    return isinstance(called, ast.Name) and called.id in ("self", "cls", "super")


def defined_in(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node.value):
            names.add(node.attr)
    return names


def private_names_of_others(tree):
    own = defined_in(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr) and not is_own(node.value):
            yield from {node.attr} - own
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names if is_private(alias.name))


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
            homes[node.name.lstrip("_")].append(str(path))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1 and name not in SHARED_ON_PURPOSE} == {}


def test_only_a_module_named_private_uses_anothers_private_names():
    """Each integration keeps in that one module what it needs of its SDK's or framework's private names."""
    used = {str(path): {*private_names_of_others(tree)} for path, tree in SOURCES.items() if path.stem != "private"}
    assert {path: names for path, names in used.items() if names} == {}
