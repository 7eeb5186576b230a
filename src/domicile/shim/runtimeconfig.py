"""Reads runtimeconfig.json: the framework references and settings of an application or a framework."""

import json
import os
from dataclasses import dataclass, field

from domicile.errors import Error
from domicile.shim.json_config import BadConfiguration, Section, read_document
from domicile.shim.versions import FrameworkReference, RollForward, Version

ROLL_FORWARD_POLICIES = ("Disable", "LatestPatch", "Minor", "LatestMinor", "Major", "LatestMajor")


@dataclass(frozen=True)
class RuntimeConfig:
    framework_references: list[FrameworkReference] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    probing_paths: list[str] = field(default_factory=list)
    target_framework: str = ""


def get_config_paths(assembly_path: str) -> tuple[str, str]:
    """Return the paths of the runtimeconfig.json and the runtimeconfig.dev.json of `assembly_path`."""
    stem = os.path.splitext(assembly_path)[0]
    return f"{stem}.runtimeconfig.json", f"{stem}.runtimeconfig.dev.json"


def read_assembly_config(assembly_path: str) -> RuntimeConfig:
    """Return the runtimeconfig.json of `assembly_path`, with its runtimeconfig.dev.json merged in at lower priority."""
    config, development = map(read_runtime_config, get_config_paths(assembly_path))
    return RuntimeConfig(
        config.framework_references,
        development.properties | config.properties,
        config.probing_paths + development.probing_paths,
        config.target_framework or development.target_framework,
    )


def read_runtime_config(path: str) -> RuntimeConfig:
    """Parse the runtimeconfig.json at `path`. An absent file yields an empty configuration."""
    document = read_document(path)
    if document is None:
        return RuntimeConfig()
    options = document.get_section("runtimeOptions")
    references = [Section(path, members) for members in options.get_array("frameworks", dict)]
    if "framework" in options.members:
        references.append(options.get_section("framework"))
    requests = [_parse_framework_reference(reference, options) for reference in references]
    # A self-contained application lists its bundled frameworks. It runs on a shared one of any patch level.
    requests += [
        _parse_included_framework(Section(path, members)) for members in options.get_array("includedFrameworks", dict)
    ]
    properties = {
        name: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        for name, value in options.get_section("configProperties").members.items()
    }
    single_path = options.members.get("additionalProbingPaths")
    probing_paths = [single_path] if isinstance(single_path, str) else options.get_array("additionalProbingPaths", str)
    return RuntimeConfig(requests, properties, probing_paths, options.get_value("tfm", ""))


def _parse_framework_reference(reference: Section, options: Section) -> FrameworkReference:
    name, version = _parse_name_and_version(reference)
    policy = reference.get_value("rollForward", options.get_value("rollForward", "Minor"))
    if not _is_policy(policy):
        raise BadConfiguration(
            reference.path, f'"rollForward" must be one of {", ".join(ROLL_FORWARD_POLICIES)}, not {policy!r}'
        )
    if policy_override := os.environ.get("DOTNET_ROLL_FORWARD"):
        if not _is_policy(policy_override):
            raise Error(
                f"DOTNET_ROLL_FORWARD must be one of {', '.join(ROLL_FORWARD_POLICIES)}, not {policy_override!r}"
            )
        policy = policy_override
    if policy.lower() == "disable":
        return FrameworkReference(name, version, RollForward.EXACT)
    if reference.get_value("applyPatches", options.get_value("applyPatches", True)):
        return FrameworkReference(name, version)
    default = 0 if os.environ.get("DOTNET_ROLL_FORWARD_ON_NO_CANDIDATE_FX") == "0" else 1
    is_exact = (
        reference.get_value("rollForwardOnNoCandidateFx", options.get_value("rollForwardOnNoCandidateFx", default)) == 0
    )
    return FrameworkReference(name, version, RollForward.EXACT if is_exact else RollForward.LOWEST)


def _parse_included_framework(reference: Section) -> FrameworkReference:
    name, version = _parse_name_and_version(reference)
    return FrameworkReference(name, Version.try_parse("{}.{}.0".format(*version.series)))


def _parse_name_and_version(reference: Section) -> tuple[str, Version]:
    name, text = reference.get_value("name", ""), reference.get_value("version", "")
    if not name or "/" in name or not name.isprintable():
        raise BadConfiguration(
            reference.path,
            f"{name!r} is not the name of a framework: \"name\" must be non-empty and printable, without '/'",
        )
    version = Version.try_parse(text)
    if version is None:
        raise BadConfiguration(
            reference.path, f'invalid "version" for the framework {name}: {text!r} is not a version such as 10.0.0'
        )
    return name, version


def _is_policy(text: str) -> bool:
    return text.lower() in (policy.lower() for policy in ROLL_FORWARD_POLICIES)
