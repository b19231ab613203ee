import ast
from collections import defaultdict
from pathlib import Path

import clmap


def test_no_two_classes_share_a_name():
    """So a name in a signature says which thing is meant."""
    package, files = Path(clmap.__file__).parent, defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(str(path.relative_to(package)))
    assert "Settings" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
