"""Reads a Harbor task's Compose file, which may only adjust the one service."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

_SERVICE = "main"
_SETTINGS = {"image", "build", "environment", "working_dir", "entrypoint", "command"}
# These change nothing that a command can see.
_IGNORED_SETTINGS = {"container_name", "pull_policy", "labels", "init", "tty", "stdin_open"}
_OWN_FOLDER = (".", "./", "${CONTEXT_DIR}")


class _Loader(yaml.SafeLoader):
    """Keeps each value as it is written. PyYAML would take `on` for a truth value and `3.10` for 3.1."""


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", yaml.SafeLoader.construct_yaml_str)


@dataclass
class Service:
    image: str | None = None
    environment: dict[str, str] = field(default_factory=dict)
    working_dir: str | None = None
    entrypoint: list[str] | None = None
    command: list[str] | None = None


def read_service(path: Path) -> Service:
    """Returns the settings of the only service. Raises ValueError if the file needs more of Compose than that."""
    try:
        return _service(yaml.load(path.read_bytes(), _Loader) or {})
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: {error}. Run this task with Docker, or leave it out") from None
    except (AttributeError, TypeError):
        raise ValueError(f"{path}: is not a Compose file; `services` should map `{_SERVICE}` to its settings") from None


def _service(document: dict[str, Any]) -> Service:
    services = document.get("services") or {}
    if others := sorted(set(services) - {_SERVICE}):
        raise ValueError(f"proofbox runs one service, and this task also needs {', '.join(others)}")
    settings = services.get(_SERVICE) or {}
    unknown = {key for key in document if not key.startswith("x-")} - {"services", "version", "name"}
    unknown |= set(settings) - _SETTINGS - _IGNORED_SETTINGS
    if not _is_default_build(settings.get("build", ".")):
        unknown.add("build")
    if unknown:
        raise ValueError(f"proofbox cannot honour its {', '.join(sorted(unknown))}")

    service = Service(environment=_variables(settings.get("environment") or {}))
    if "image" in settings and "build" not in settings:
        service.image = _literal(settings["image"])
    if "working_dir" in settings:
        service.working_dir = _literal(settings["working_dir"])
    service.entrypoint = _words(settings.get("entrypoint"))
    service.command = _words(settings.get("command"))
    return service


def _is_default_build(build: str | dict[str, Any]) -> bool:
    options = {"context": build} if isinstance(build, str) else dict(build)
    context = options.pop("context", ".")
    dockerfile = options.pop("dockerfile", "Dockerfile")
    return context in _OWN_FOLDER and dockerfile == "Dockerfile" and not options


def _variables(variables: dict[str, Any] | list[str]) -> dict[str, str]:
    if isinstance(variables, list):
        pairs = [variable.partition("=") for variable in variables]
        variables = {name: value if equals else None for name, equals, value in pairs}
    for name, value in variables.items():
        if value is None:
            raise ValueError(f"it takes {name} from the host; set that in task.toml's [environment.env] instead")
    return {name: _literal(value) for name, value in variables.items()}


def _words(command: str | list[Any] | None) -> list[str] | None:
    if command is None:
        return None
    if isinstance(command, str):
        return shlex.split(_literal(command))
    return [_literal(word) for word in command]


def _literal(text: str) -> str:
    """Returns a value as Compose reads it, where `$$` is a dollar sign."""
    if "$" in text.replace("$$", ""):
        raise ValueError(f"proofbox does not fill in the variables of {text!r}")
    return text.replace("$$", "$")
