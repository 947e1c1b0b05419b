"""Makes one mistake in a valid request, of a kind that an application could make."""

import copy
import re
from collections.abc import Iterator
from random import Random

from generate import TYPES, Json, Values

BAD_VALUES: list[Json] = [
    {}, {"S": "a", "N": "1"}, {"S": ""}, {"B": ""}, {"NULL": False}, {"SS": []}, {"NS": []}, {"BS": []},
    {"SS": ["a", "a"]}, {"NS": ["1", "1.0"]}, {"BS": ["YQ==", "YQ=="]}, {"N": "x"}, {"N": ""},
    {"N": "1e126"}, {"N": "1e-131"}, {"N": "1" * 39}, {"B": "YQ"}, {"S": "x" * 2049},
]  # fmt: skip
TOKENS = ["(", ")", ",", "=", "+", "AND", "NOT", "SET", "p", "name", "#none", ":none", "size", "nosuch(s)", "!", "[0]"]
STRAYS: Json = {
    "ExpressionAttributeNames": {"#spare": "s"},
    "ExpressionAttributeValues": {":spare": {"S": "a"}},
    "ProjectionExpression": "s",
    "AttributesToGet": ["s"],
    "Expected": {"s": {"Exists": False}},
    "ReturnValues": "ALL_NEW",
    "IndexName": "nosuch",
    "ConsistentRead": True,
    "Select": "SPECIFIC_ATTRIBUTES",
    "Segment": 3,
}


def places(node: Json) -> Iterator[tuple[Json, Json]]:
    """Every container and key in a request, down to its attribute values."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], (dict, list)) and not is_value(node[key]):
            yield from places(node[key])


def is_value(node: Json) -> bool:
    return isinstance(node, dict) and len(node) == 1 and next(iter(node)) in TYPES


def spoil(random: Random, valid: Json) -> tuple[str, Json]:
    """The name of the mistake, and the request that has it."""
    request = copy.deepcopy(valid)
    if not request or random.random() < 0.1:
        name = random.choice(list(STRAYS))
        request[name] = request.get(name, {}) | STRAYS[name] if isinstance(STRAYS[name], dict) else STRAYS[name]
        return f"stray {name}", request
    everywhere = list(places(request))
    expressions = [(node, key) for node, key in everywhere if str(key).endswith("Expression")]
    node, key = random.choice(expressions if expressions and random.random() < 0.3 else everywhere)
    old, draw = node[key], random.random()
    if draw < 0.15:
        del node[key]
        return "missing member", request
    if draw < 0.2:
        node[key] = random.choice([other for other in ("text", 7, True, ["x"], {"x": 1}) if type(other) is not type(old)])
        return "wrong JSON type", request
    if is_value(old):
        node[key] = random.choice(BAD_VALUES) if draw < 0.7 else Values(random).value()
        return "bad value", request
    if str(key).endswith("Expression"):
        tokens = re.findall(r"\[\d+]|[#:]?\w+|<[>=]|>=|\S", old)
        at = random.randrange(len(tokens) + 1)
        tokens[at : at + random.randint(0, 1)] = random.choice([[], [random.choice(TOKENS)]])
        node[key] = " ".join(tokens)
        return "bad expression", request
    if isinstance(old, list):
        node[key] = random.choice([[], old + old[:1]])
    elif isinstance(old, str):
        node[key] = random.choice(["", "x", "nosuch", "no such"])
    elif isinstance(old, dict):
        node[key] = {}
    else:
        node[key] = not old if isinstance(old, bool) else random.choice([0, -1])
    return "bad parameter", request
