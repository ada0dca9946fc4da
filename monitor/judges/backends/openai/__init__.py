"""The backend for OpenAI-compatible APIs."""

import importlib
import sys


def _should_defer_import(importer: str | None, module_name: str, _: object) -> bool:
    # The filter also applies to other threads, where this project's `lazy import`s must stay lazy.
    return module_name.startswith("openai.types") or (importer or "").startswith("monitor.")


def _import_sdk() -> None:
    """Import `openai`, deferring `openai.types` until one of its names is used.

    Those modules take 80% of the SDK's import time. This backend exchanges bytes and uses none.
    """
    previous_mode, previous_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(_should_defer_import)
    sys.set_lazy_imports("all")
    try:
        importlib.import_module("openai")
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


_import_sdk()
