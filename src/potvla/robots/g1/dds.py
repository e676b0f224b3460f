"""Imports cyclonedds 0.10.5 under Python 3.14. Import this module before any module of ``cyclonedds``.

That release expects a class body to fill ``__annotations__``, which deferred annotations (PEP 649) no longer do.
Its ``__init__`` already declares IDL classes, so the patches must be applied before it executes.
"""

import sys
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec
from typing import Any

from potvla.errors import PotvlaError, get_install_command

SUPPORTED_VERSION = "0.10.5"


def _check_version() -> None:
    """Reads only the package metadata, so no code of an unsupported release runs."""
    if (installed_version := version("cyclonedds")) != SUPPORTED_VERSION:
        raise PotvlaError(
            f"expected cyclonedds {SUPPORTED_VERSION}, got {installed_version}. Version 11 crashes peers that run "
            f"Cyclone DDS 0.10, as the G1 does: run {get_install_command('g1')} in a clone of potvla"
        )


def _patch_metaclass(metaclass: Any) -> None:
    """Removes the empty ``__annotations__`` that would shadow the deferred annotations of each class."""
    original_prepare = metaclass.__prepare__.__func__

    def prepare_namespace(*args: Any, **kwargs: Any) -> dict[str, Any]:
        namespace = original_prepare(*args, **kwargs)
        namespace.pop("__annotations__", None)
        return namespace

    metaclass.__prepare__ = classmethod(prepare_namespace)


def _import_patched_package() -> None:
    spec = find_spec("cyclonedds")
    if not (spec and spec.loader):
        raise ModuleNotFoundError(name="cyclonedds")
    package = sys.modules["cyclonedds"] = module_from_spec(spec)
    idl = import_module("cyclonedds.idl._main")
    for metaclass in (idl.IdlMeta, idl.IdlUnionMeta, idl.IdlBitmaskMeta):
        _patch_metaclass(metaclass)

    def annotate_field(field_name: str, key: str, value: Any) -> None:
        idl.IDLNamespaceScope.current["__idl_field_annotations__"].setdefault(field_name, {})[key] = value

    vars(import_module("cyclonedds.idl.annotations"))["__field_annotate"] = annotate_field
    spec.loader.exec_module(package)


_check_version()
_import_patched_package()
