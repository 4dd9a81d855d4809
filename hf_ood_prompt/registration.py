"""Joining PEFT and transformers without importing them, which takes seconds: each is joined once it is imported."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Host module -> our module that registers itself there when it is imported.
PLUGINS = {"peft": "hf_ood_prompt.idlike.tuner", "transformers.pipelines": "hf_ood_prompt.pipeline"}


class _AfterImport:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in PLUGINS:
            return None
        finders = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_then_register(module: ModuleType) -> None:
                execute(module)
                import_module(PLUGINS[name])

            loader.exec_module = execute_then_register
        return spec


def register_plugins() -> None:
    sys.meta_path.insert(0, _AfterImport())
    for host, plugin in PLUGINS.items():
        if host in sys.modules:
            import_module(plugin)
