"""The JSON in a file's metadata. `python -m backproof.exchange.messages` prints its schema."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from backproof.model.spec import Spec
from backproof.ops import LOSSES, NODE_OPS, RULES

FORMAT = 1
KEY = "backproof"
"""The only metadata key: safetensors writes several in no fixed order."""


class Allowance(Struct, frozen=True):
    """How one expected tensor is judged."""

    tolerance: Annotated[
        float, Meta(description="One tolerance for all elements, by edition 1's rule.")
    ]
    required: bool


class Request(Struct, frozen=True, omit_defaults=True):
    """A case in one dtype. Its tensors are `initial/<name>` and `<step>/<name>`."""

    format: Literal[1]
    request: Annotated[str, Meta(description="Identifies this request; the response repeats it.")]
    dtype: Literal["float32", "float64", "float16", "bfloat16"]
    spec: Spec
    expected: Annotated[
        dict[str, Allowance],
        Meta(description="By `<step>/<name>`, if expected values are included."),
    ] = {}


class Response(Struct, frozen=True):
    """The answer to a request. Its tensors are `<step>/<name>`, for the checked steps."""

    request: str
    unsupported: Annotated[str | None, Meta(description="Why the case cannot be run.")] = None


def schema() -> dict[str, Any]:
    """A JSON Schema of both messages, with the options of every op and optimizer."""
    references, definitions = msgspec.json.schema_components(
        [Request, Response, *NODE_OPS.values(), *RULES.values()]
    )
    for owner, field, table in (("Node", "op", NODE_OPS), ("Optimizer", "kind", RULES)):
        definitions[owner]["properties"][field] = {"enum": list(table)}
        definitions[owner]["allOf"] = [
            {
                "if": {"properties": {field: {"const": name}}},
                "then": {"properties": {"options": {"$ref": f"#/$defs/{kind.__name__}"}}},
            }
            for name, kind in table.items()
        ]
    definitions["Spec"]["properties"]["loss"] = {"enum": [*LOSSES, None]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"The `{KEY}` metadata of a request or a response",
        "anyOf": [references[0], references[1] | {"not": {"required": ["spec"]}}],
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(schema()).decode()))
