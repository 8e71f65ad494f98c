"""A digest of all the source that a module's kernels can take constants and helpers from."""

import hashlib
import re
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

# Only unindented imports count: a kernel reads its module's globals, and an import in a function makes none.
# Patterns, since parsing every file would slow each start.
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_IMPORT = re.compile(r"^import ([\w.]+)", re.MULTILINE)
_COMMENT_OR_ALIAS = re.compile(r"#.*| as \w+")


@cache
def source_digest(module: str, file: Path) -> str:
    """Changes with the module's file, and with every file of its package that it imports, however indirectly."""
    root = file.parents[module.count(".") + (file.stem == "__init__")]
    files, waiting = {file}, [file]
    while waiting:
        new = _imported_files(waiting.pop(), root) - files
        files |= new
        waiting += new
    return hashlib.sha256("".join(map(_source, sorted(files))).encode()).hexdigest()[:8]


@cache
def _imported_files(file: Path, root: Path) -> frozenset[Path]:
    folders = file.relative_to(root).parts[:-1]
    if not folders:  # a script, which is in no package
        return frozenset()

    def own_file(module: str) -> Path | None:
        return _file_of(module, root) if module.partition(".")[0] == folders[0] else None

    found = [own_file(module) for module in _IMPORT.findall(_source(file))]
    for origin, names in _FROM_IMPORT.findall(_source(file)):
        module = resolve_name(origin, ".".join(folders))
        for name in re.findall(r"\w+|\*", _COMMENT_OR_ALIAS.sub("", names)):
            found.append(own_file(f"{module}.{name}") or own_file(module))  # the name may itself be a module
    return frozenset(filter(None, found))


@cache
def _file_of(module: str, root: Path) -> Path | None:
    path = root.joinpath(*module.split("."))
    # Compared with the folder's own spelling, or a class `Batch` would pass for batch.py where case is ignored.
    names = _names_in(path.parent)
    if f"{path.name}.py" in names:
        return path.with_suffix(".py")
    return path / "__init__.py" if path.name in names and "__init__.py" in _names_in(path) else None


@cache
def _names_in(folder: Path) -> frozenset[str]:
    return frozenset(entry.name for entry in folder.glob("*"))


@cache
def _source(file: Path) -> str:
    return file.read_text(encoding="utf-8")
