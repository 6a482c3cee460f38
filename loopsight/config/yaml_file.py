"""Reads a config file."""

from pathlib import Path
from typing import Any

import yaml

from loopsight.config.settings import UsageError


class _Loader(yaml.SafeLoader):
    """Scalars stay text until a setting reads them, so a token 0123 or an agent `no` is not changed on the way."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """Joins the two escapes that JSON writes for an emoji. One alone is an error."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(path.expanduser().read_bytes(), _Loader)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: not YAML in UTF-8: {str(error).splitlines()[0]}") from None
    if not isinstance(document, dict | None):
        raise UsageError(f"{path}: expected lines of the form `setting: value`")
    return document or {}
