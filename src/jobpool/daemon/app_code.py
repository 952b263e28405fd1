"""The app's own code as the manager imported it, for processes that import the app later.

They must not read it from disk, where there may be another release by then, or half of one.
"""

import marshal
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Self


def own_modules() -> Iterator[tuple[str, SourceFileLoader]]:
    """The imported source files that are neither Python's, an installed package's, nor ours."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders.append(str(Path(__file__).parents[1]))
    installed = tuple(f"{path}/" for path in (*folders, *map(os.path.realpath, folders)))
    for name, module in list(sys.modules.items()):
        try:  # not `getattr`, which would wake a lazy module
            loader = object.__getattribute__(module, "__spec__").loader
        except AttributeError:
            continue
        is_source = type(loader) is SourceFileLoader and loader.name == name
        if is_source and not loader.path.startswith(installed):
            yield name, loader


@dataclass(frozen=True)
class AppCode:
    """Compiled modules, and the import finder that serves them."""

    modules: dict[str, tuple[str, bytes]]  # by name: the path, and the marshalled code

    @classmethod
    def as_imported(cls) -> Self:
        return cls(
            {
                name: (loader.path, marshal.dumps(loader.get_code(name)))
                for name, loader in own_modules()
                if os.path.exists(loader.path)
            }
        )

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        path, code = self.modules[name]
        return spec_from_file_location(name, path, loader=_Loader(name, path, code))


class _Loader(SourceFileLoader):
    """Gives a module all that one from its file has, but with the code that was kept."""

    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = marshal.loads(self._code)
        return code
