"""timm and torchvision load PyTorch's compiler, which slideops never uses and which is most of their start-up.

Each wants one function of it. Here they are given ones that load it only when they are called.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

_UTILS = "torch._dynamo.utils"


def import_timm() -> None:
    if "timm" in sys.modules or _UTILS in sys.modules:
        return
    disable: Any = torch.compiler.disable

    def disable_when_called(function: Callable[..., Any] | None = None, **options: Any) -> Any:
        if function is None:
            return partial(disable_when_called, **options)

        @wraps(function)
        def called(*args: Any, **kwargs: Any) -> Any:
            return disable(function, **options)(*args, **kwargs)

        return called

    sys.modules[_UTILS] = _Deferred(_UTILS)
    vars(torch.compiler)["disable"] = disable_when_called
    try:
        import_module("timm")
    finally:
        torch.compiler.disable = disable
        _withdraw()


class _Deferred(ModuleType):
    def is_compile_supported(self, device: str) -> Any:
        return import_module(_UTILS).is_compile_supported(device)

    def __getattr__(self, name: str) -> Any:
        """A later release that wants more of the compiler gets the real one."""
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(import_module(_UTILS), name)


def _withdraw() -> None:
    if isinstance(sys.modules.get(_UTILS), _Deferred):
        del sys.modules[_UTILS]
