"""Importing a plug-in once the program imports its host, so that programs without the host do not wait for it."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def import_after(host: str, plugin: str) -> None:
    if host in sys.modules:
        importlib.import_module(plugin)
    else:
        sys.meta_path.insert(0, _Watcher(host, plugin))


class _Watcher:
    def __init__(self, host: str, plugin: str) -> None:
        self._host, self._plugin, self._is_asking = host, plugin, False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._host or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        run = spec.loader.exec_module

        def run_both(module: ModuleType) -> None:
            run(module)
            importlib.import_module(self._plugin)

        spec.loader.exec_module = run_both
        return spec
