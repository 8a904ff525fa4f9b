"""timm and torchvision load PyTorch's compiler, which slideops never uses and which is most of their start-up.

They want three functions that would load it. Here they are given ones that do so only when they are called.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

import torch

# By module: the function that is wanted of it, and the parameters that timm looks for in that.
_WANTED = {
    "torch._dynamo.utils": ("is_compile_supported", []),
    "torch.nn.attention.varlen": ("varlen_attn", ["scale", "window_size", "enable_gqa"]),
}


def import_timm() -> None:
    if any(name in sys.modules for name in ("timm", *_WANTED)):
        return
    disable: Any = torch.compiler.disable

    def disable_when_called(function: Callable[..., Any] | None = None, **options: Any) -> Any:
        if function is None:
            return partial(disable_when_called, **options)

        @wraps(function)
        def called(*args: Any, **kwargs: Any) -> Any:
            return disable(function, **options)(*args, **kwargs)

        return called

    sys.modules.update({name: _Deferred(name, *wanted) for name, wanted in _WANTED.items()})
    vars(torch.compiler)["disable"] = disable_when_called
    try:
        import_module("timm")
    finally:
        torch.compiler.disable = disable
        _withdraw()


class _Deferred(ModuleType):
    def __init__(self, module: str, function: str, parameters: list[str]) -> None:
        super().__init__(module)

        def called(*args: Any, **kwargs: Any) -> Any:
            return self.__getattr__(function)(*args, **kwargs)

        vars(called)["__signature__"] = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in parameters])
        setattr(self, function, called)

    def __getattr__(self, name: str) -> Any:
        """A later release that wants more of the module gets the real one."""
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw()
        return getattr(import_module(self.__name__), name)


def _withdraw() -> None:
    for name in _WANTED:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]
