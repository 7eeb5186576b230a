"""Docstrings and signatures for `help` and `inspect.signature`, from an assembly's XML documentation file."""

import inspect
import os
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

from domicile.bridge.call_types import CallMode
from domicile.bridge.constants import get_default_argument
from domicile.bridge.overload_resolution import to_python_identifier
from domicile.bridge.type_metadata import Overload, Parameter
lazy from domicile.bridge.protocols import ConstantContext, MetadataSource


def _load_summaries(assembly: str) -> dict[str, str]:
    path = f"{os.path.splitext(assembly)[0]}.xml"
    return _parse_summaries(path, os.path.getmtime(path)) if assembly and os.path.isfile(path) else {}


@lru_cache(maxsize=16)
def _parse_summaries(path: str, modification_time: float) -> dict[str, str]:
    """Return the summaries in `path` by member ID. `modification_time` is only a cache key, for reloaded plugins."""
    try:
        members = ElementTree.parse(path).iterfind("members/member")
    # The last two come from an invalid encoding declaration.
    except OSError, ElementTree.ParseError, LookupError, ValueError:
        return {}
    summaries = {}
    for member in members:
        for reference in member.iter():
            name = reference.get("cref") or reference.get("langword") or reference.get("name", "")
            if reference.tag in ("see", "paramref", "typeparamref") and not reference.text:
                reference.text = name.partition("(")[0].rpartition(".")[2]
        parts = [
            (f"{element.get('name')}: " * (element.tag == "param"), element)
            for element in member
            if element.tag in ("summary", "param")
        ]
        summaries[member.get("name", "")] = "\n".join(
            [label + " ".join("".join(element.itertext()).split()) for label, element in parts]
        )
    return summaries


def get_overload_summary(bridge: MetadataSource, overload: Overload) -> str:
    return _load_summaries(bridge.get_metadata(overload.owner).assembly).get(overload.documentation_id, "")


def get_type_summary(bridge: MetadataSource, key: str) -> str:
    metadata = bridge.get_metadata(key)
    return _load_summaries(metadata.assembly).get(f"T:{metadata.full_name.replace('+', '.')}", "")


def format_declaration(bridge: MetadataSource, overload: Overload) -> str:
    """Return the declaration of `overload` in C#-like syntax."""

    def format_parameter(parameter: Parameter) -> str:
        passing = "" if parameter.passing == "value" else f"{parameter.passing} "
        default = (
            f" = {'default' if parameter.default in (None, ...) else repr(parameter.default)}" * parameter.is_optional
        )
        return f"{passing}{bridge.get_metadata(parameter.type).display_name} {parameter.name}{default}"

    parameters = ", ".join(map(format_parameter, overload.parameters))
    if overload.name == ".ctor":
        return f"{bridge.get_metadata(overload.owner).display_name}({parameters})"
    generics = f"[{', '.join(overload.generic_names)}]" if overload.generic_names else ""
    return f"{bridge.get_metadata(overload.result).display_name} {overload.name}{generics}({parameters})"


def describe_overloads(bridge: MetadataSource, overloads: list[Overload]) -> str:
    lines = []
    for overload in overloads:
        lines += [
            format_declaration(bridge, overload),
            *[f"    {line}" for line in get_overload_summary(bridge, overload).splitlines()],
        ]
    return "\n".join(lines)


def describe_type(bridge: MetadataSource, key: str) -> str | None:
    if bridge.get_metadata(key).category == "delegate":  # Python never calls a delegate's declared constructor.
        return get_type_summary(bridge, key) or None
    constructors = describe_overloads(bridge, bridge.get_overloads(key, ".ctor", "call"))
    return "\n\n".join(filter(None, [get_type_summary(bridge, key), constructors]))


def build_signature(
    bridge: ConstantContext, overloads: list[Overload], mode: CallMode, *, is_bound: bool
) -> inspect.Signature:
    """Return the signature of the single overload in `overloads`, or `(*args, **kwargs)` if there are several.

    The receiver is omitted if `is_bound` is true, and the return annotation is omitted if `mode` is `NEW`.
    """
    kinds = inspect.Parameter
    if len(overloads) != 1:
        return inspect.Signature([kinds("args", kinds.VAR_POSITIONAL), kinds("kwargs", kinds.VAR_KEYWORD)])
    (overload,) = overloads
    parameters = [] if overload.is_static or is_bound else [kinds("self", kinds.POSITIONAL_ONLY)]
    for parameter in overload.parameters[overload.is_extension and is_bound :]:
        metadata, is_params = bridge.get_metadata(parameter.type), parameter.passing == "params"
        default: Any = get_default_argument(bridge, parameter) if parameter.is_optional else kinds.empty
        annotation = bridge.get_metadata(metadata.item or "").display_name if is_params else metadata.display_name
        if parameter.passing != "out":
            kind = kinds.VAR_POSITIONAL if is_params else kinds.POSITIONAL_OR_KEYWORD
            parameters.append(kinds(to_python_identifier(parameter.name), kind, default=default, annotation=annotation))
    result = inspect.Signature.empty if mode is CallMode.NEW else bridge.get_metadata(overload.result).display_name
    return inspect.Signature(parameters, return_annotation=result, __validate_parameters__=False)
