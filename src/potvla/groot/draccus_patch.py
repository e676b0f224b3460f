"""Lets draccus 0.11.6, LeRobot's option parser, run under Python 3.14.

It passes a field's annotation to argparse as ``type``, and argparse now rejects a union there as not callable.
draccus decodes each value from its string itself, so ``str`` is the equivalent ``type``.
"""

from typing import Any

from draccus.wrappers.field_wrapper import FieldWrapper


def patch_argument_types() -> None:
    get_original_options = FieldWrapper.get_arg_options

    def get_arg_options(self: FieldWrapper) -> dict[str, Any]:
        options = get_original_options(self)
        return options if callable(options.get("type", str)) else options | {"type": str}

    FieldWrapper.get_arg_options = get_arg_options
