"""The part of a figure's code that computes, so that a change of style keeps the cached table."""

import ast
import functools
from pathlib import Path

_PACKAGE = "pfplab.figures"


def computing_code(path: Path, start: str = "compute") -> list[str]:
    """The statements that `start` in the file `path` depends on, followed into the modules beside it."""
    found: dict[tuple[Path, int], str] = {}
    seen, waiting = set(), [(path, start)]
    statements = functools.cache(lambda file: ast.parse(file.read_bytes()).body)
    while waiting:
        file, name = wanted = waiting.pop()
        if wanted in seen or not file.is_file():
            continue
        seen.add(wanted)
        for position, statement in enumerate(statements(file)):
            if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith(_PACKAGE):
                for alias in statement.names:
                    if name in ("*", alias.asname or alias.name):
                        module = (statement.module or "").removeprefix(_PACKAGE).lstrip(".")
                        waiting.append((file.with_name(f"{module or alias.name}.py"), alias.name if module else "*"))
            elif name == "*" or name in _defined(statement):
                found[file, position] = ast.unparse(statement)
                waiting += [(file, node.id) for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return sorted(found.values())


@functools.lru_cache(maxsize=512)
def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
