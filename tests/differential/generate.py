"""Valid requests, drawn from a seed.

Keys, names and values come from small pools, so that requests meet stored items, conditions hold
about as often as they fail, and updates find operands of the right and of the wrong type.
"""

import base64
from collections.abc import Callable
from random import Random
from typing import Any

Json = Any
Request = tuple[str, Json]

STRINGS = ["a", "ab", "b", "é", "\U0001f600", 'q"\\\n']
NUMBERS = ["0", "1", "-1", "2.50", "1e2", "-0.001", "9" * 38, "1e-100", "7"]
BINARIES = [base64.b64encode(raw).decode() for raw in (b"\0", b"\0\1", b"a", b"ab", b"\xff")]
SCALARS = {"S": STRINGS, "N": NUMBERS, "B": BINARIES}
# The type that each attribute usually has. Those of `g` and `r` are fixed by indexes.
USUAL = {"s": "S", "n": "N", "b": "B", "t": "BOOL", "l": "L", "m": "M", "ss": "SS", "ns": "NS"}
INDEXED = {"g": "S", "r": "N"}
TYPES = ["S", "N", "B", "BOOL", "NULL", "L", "M", "SS", "NS", "BS"]
KEYS = {"plain": {"p": "S"}, "sorted": {"p": "N", "c": "B"}, "indexed": {"p": "S", "c": "S"}}
INDEXES = {"global": {"g": "S", "r": "N"}, "local": {"p": "S", "r": "N"}}


def key_schema(names: Json) -> Json:
    return [{"AttributeName": name, "KeyType": role} for name, role in zip(names, ["HASH", "RANGE"])]


def definitions(types: dict[str, str]) -> Json:
    return [{"AttributeName": name, "AttributeType": kind} for name, kind in types.items()]


def table_definition(like: str, name: str) -> Json:
    table = {"TableName": name, "KeySchema": key_schema(KEYS[like]), "BillingMode": "PAY_PER_REQUEST"}
    if like != "indexed":
        return table | {"AttributeDefinitions": definitions(KEYS[like])}
    included = {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["s", "n"]}
    return table | {
        "AttributeDefinitions": definitions(KEYS[like] | INDEXED),
        "GlobalSecondaryIndexes": [{"IndexName": "global", "KeySchema": key_schema("gr"), "Projection": {"ProjectionType": "ALL"}}],
        "LocalSecondaryIndexes": [{"IndexName": "local", "KeySchema": key_schema("pr"), "Projection": included}],
    }


class Values:
    def __init__(self, random: Random) -> None:
        self.random = random

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def some(self, pool: Json, most: int) -> list[Json]:
        return self.random.sample(list(pool), self.random.randint(1, min(most, len(pool))))

    def value(self, kind: str | None = None, depth: int = 2) -> Json:
        kind = kind or self.random.choice(TYPES if depth else TYPES[:5])
        if kind in SCALARS:
            return {kind: self.random.choice(SCALARS[kind])}
        if kind == "L":
            return {kind: [self.value(None, depth - 1) for _ in range(self.random.randint(0, 3))]}
        if kind == "M":
            return {kind: {name: self.value(None, depth - 1) for name in self.some("snm", 3)}}
        if kind in ("BOOL", "NULL"):
            return {kind: kind == "NULL" or self.chance(0.5)}
        return {kind: self.some(SCALARS[kind[0]], 3)}

    def value_for(self, name: str) -> Json:
        return self.value(INDEXED.get(name) or (USUAL[name] if self.chance(0.9) else None))

    def key_value(self, kind: str) -> Json:
        return {kind: self.random.choice(SCALARS[kind][:4])}

    def key(self, table: str) -> Json:
        return {name: self.key_value(kind) for name, kind in KEYS[table].items()}

    def item(self, key: Json) -> Json:
        usual = {name: self.value_for(name) for name in USUAL if self.chance(0.7)}
        return key | usual | {name: self.key_value(kind) for name, kind in INDEXED.items() if self.chance(0.7)}


class Expressions(Values):
    """The expressions of one request, which share their placeholders."""

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self.names: dict[str, str] = {}
        self.values: dict[str, Json] = {}

    def finish(self, request: Json) -> Json:
        placeholders = {"ExpressionAttributeNames": self.names, "ExpressionAttributeValues": self.values}
        return request | {name: given for name, given in placeholders.items() if given}

    def constant(self, value: Json) -> str:
        self.values[f":v{len(self.values)}"] = value
        return f":v{len(self.values) - 1}"

    def path(self, name: str) -> str:
        text = name
        if self.chance(0.3):
            text = f"#{name}"
            self.names[text] = name
        if name in "lm" and self.chance(0.6):
            text += self.random.choice(["[0]", "[1]", "[5]", "[0].s"] if name == "l" else [".s", ".n", ".m.n", ".m[0]"])
        return text

    def ordered_pair(self, kind: str) -> list[Json]:
        ascending = {"S": STRINGS[:5], "N": ["-1", "0", "1", "7", "1e2"], "B": BINARIES}[kind]
        return [{kind: ascending[at]} for at in sorted(self.random.choices(range(5), k=2))]

    def test(self) -> str:
        name = self.random.choice(list(USUAL))
        path, kind = self.path(name), USUAL[name] if USUAL[name] in SCALARS else self.random.choice("SNB")
        choose, constant = self.random.choice, self.constant
        forms: list[Callable[[], str]] = [
            lambda: f"{path} {choose(['=', '<>'])} {constant(self.value_for(name))}",
            lambda: f"{path} {choose(['<', '<=', '>', '>='])} {constant(self.value(kind))}",
            lambda: f"{path} {choose(['=', '<>', '<'])} {self.path(choose([other for other in USUAL if other != name]))}",
            lambda: "{} BETWEEN {} AND {}".format(path, *map(constant, self.ordered_pair(kind))),
            lambda: f"{path} IN ({constant(self.value_for(name))}, {constant(self.value())})",
            lambda: f"attribute_{choose(['', 'not_'])}exists({path})",
            lambda: f"attribute_type({path}, {constant({'S': choose(TYPES)})})",
            lambda: f"begins_with({path}, {constant(self.value(choose('SB')))})",
            lambda: f"contains({path}, {constant(self.value(kind))})",
            lambda: f"size({path}) {choose(['=', '<', '>'])} {constant({'N': choose('0123')})}",
        ]
        return choose(forms)()

    def condition(self, depth: int = 2) -> str:
        if depth == 0 or self.chance(0.6):
            return f"NOT {self.test()}" if self.chance(0.2) else self.test()
        joined = f"{self.condition(depth - 1)} {self.random.choice(['AND', 'OR', 'or'])} {self.condition(0)}"
        return f"({joined})" if self.chance(0.4) else joined

    def assigned(self, name: str) -> str:
        forms: list[Callable[[], str]] = [lambda: self.constant(self.value_for(name))]
        if name in USUAL:
            forms += [
                lambda: self.path(self.random.choice(list(USUAL))),
                lambda: f"if_not_exists({self.path(name)}, {self.constant(self.value_for(name))})",
            ]
        if name in "nr":
            forms += [lambda: f"{self.path(name)} {self.random.choice('+-')} {self.constant(self.value('N'))}"] * 2
        if name == "l":
            forms.append(lambda: f"list_append({self.path('l')}, {self.constant(self.value('L'))})")
        return self.random.choice(forms)()

    def update(self) -> str:
        clauses: dict[str, list[str]] = {}
        for name in self.some(USUAL | INDEXED, 3):
            verbs = ["SET", "SET", "REMOVE"] + {"n": ["ADD"], "ss": ["ADD", "DELETE"], "ns": ["ADD", "DELETE"]}.get(name, [])
            verb, action = self.random.choice(verbs), self.path(name)
            if verb == "SET":
                action += f" = {self.assigned(name)}"
            elif verb != "REMOVE":
                action += f" {self.constant(self.value(USUAL[name]))}"
            clauses.setdefault(verb, []).append(action)
        return " ".join(f"{verb} {', '.join(actions)}" for verb, actions in clauses.items())

    def projection(self) -> str:
        return ", ".join(map(self.path, self.some(["p", *USUAL], 3)))

    def key_condition(self, schema: dict[str, str]) -> str:
        (hash_name, hash_kind), *ranges = schema.items()
        text = f"{self.path(hash_name)} = {self.constant(self.key_value(hash_kind))}"
        for name, kind in ranges if self.chance(0.6) else []:
            operator = self.random.choice(["=", "<", "<=", ">", ">=", "BETWEEN"] + ["begins_with"] * (kind != "N"))
            if operator == "BETWEEN":
                text += " AND {} BETWEEN {} AND {}".format(name, *map(self.constant, self.ordered_pair(kind)))
            elif operator == "begins_with":
                text += f" AND begins_with({name}, {self.constant(self.key_value(kind))})"
            else:
                text += f" AND {name} {operator} {self.constant(self.key_value(kind))}"
        return text

    def comparisons(self) -> Json:
        """A legacy filter, which also serves as `Expected`."""
        conditions = {}
        for name in self.some(USUAL, 2):
            kind = USUAL[name] if USUAL[name] in SCALARS else self.random.choice("SNB")
            operands = {
                **dict.fromkeys(["EQ", "NE"], [self.value_for(name)]),
                **dict.fromkeys(["LT", "LE", "GT", "GE", "CONTAINS", "NOT_CONTAINS"], [self.value(kind)]),
                **dict.fromkeys(["NULL", "NOT_NULL"], []),
                **dict.fromkeys(["BETWEEN", "IN"], self.ordered_pair(kind)),
                "BEGINS_WITH": [self.value("S")],
            }
            operator = self.random.choice(list(operands))
            conditions[name] = {"ComparisonOperator": operator, "AttributeValueList": operands[operator]}
        return conditions


class Requests(Values):
    def any(self) -> Request:
        weights = {
            "PutItem": 16, "UpdateItem": 20, "DeleteItem": 3, "GetItem": 8, "Query": 14, "Scan": 7,
            "BatchGetItem": 4, "BatchWriteItem": 4, "TransactWriteItems": 12, "TransactGetItems": 4,
            "CreateTable": 2, "DescribeTable": 0.3, "ListTables": 0.3, "DescribeTimeToLive": 0.1,
            "ExecuteStatement": 6, "BatchExecuteStatement": 1, "ExecuteTransaction": 1,
        }  # fmt: skip
        (operation,) = self.random.choices(list(weights), list(weights.values()))
        table = self.random.choice(list(KEYS))
        if operation == "CreateTable":
            return operation, self.new_table(table)
        if operation == "ListTables":
            return operation, self.options(Limit=[1, 2, 100], ExclusiveStartTableName=["indexed", "plain"])
        if operation.startswith("Describe"):
            return operation, {"TableName": table}
        if "Execute" in operation:
            return operation, self.statements(operation)
        if operation in ("Query", "Scan"):
            request = self.search(operation, table)
        elif operation.startswith(("Batch", "Transact")):
            request = self.several(operation)
        elif operation == "GetItem":
            request = self.get(legacy=self.chance(0.2)) | {"TableName": table, "Key": self.key(table)}
        else:
            returned = ["NONE", "ALL_OLD"] + ["ALL_NEW", "UPDATED_OLD", "UPDATED_NEW"] * (operation == "UpdateItem")
            request = self.write(operation.removesuffix("Item"), table, self.key(table), legacy=self.chance(0.2))
            request |= self.options(0.7, ReturnValues=returned) | self.options(ReturnItemCollectionMetrics=["SIZE", "NONE"])
        return operation, request | self.options(ReturnConsumedCapacity=["TOTAL", "INDEXES", "NONE"])

    def options(self, probability: float = 0.25, **choices: list[Json]) -> Json:
        return {name: self.random.choice(among) for name, among in choices.items() if self.chance(probability)}

    def new_table(self, like: str) -> Json:
        table = table_definition(like, "scratch")
        if self.chance(0.4):
            table["BillingMode"] = "PROVISIONED"
            for owner in [table, *table.get("GlobalSecondaryIndexes", [])]:
                owner["ProvisionedThroughput"] = {"ReadCapacityUnits": 5, "WriteCapacityUnits": 3}
        stream = {"StreamEnabled": True, "StreamViewType": "NEW_IMAGE"}
        return table | self.options(StreamSpecification=[stream], TableClass=["STANDARD"], Tags=[[{"Key": "k", "Value": "v"}]])

    def get(self, legacy: bool) -> Json:
        expressions = Expressions(self.random)
        if self.chance(0.5):
            return {}
        if legacy:
            return {"AttributesToGet": self.some(USUAL, 3)}
        return expressions.finish({"ProjectionExpression": expressions.projection()})

    def write(self, verb: str, table: str, key: Json, legacy: bool) -> Json:
        expressions = Expressions(self.random)
        request = {"TableName": table} | ({"Item": self.item(key)} if verb == "Put" else {"Key": key})
        if verb == "Update" and legacy:
            actions = {name: self.random.choice(["PUT", "ADD", "DELETE"] if name in ("ss", "ns") else ["PUT"]) for name in self.some(USUAL, 2)}
            request["AttributeUpdates"] = {name: {"Action": action, "Value": self.value(USUAL[name])} for name, action in actions.items()}
        elif verb == "Update":
            request["UpdateExpression"] = expressions.update()
        if verb == "ConditionCheck" or self.chance(0.35):
            request |= {"Expected": expressions.comparisons()} if legacy else {"ConditionExpression": expressions.condition()}
            request |= self.options(ReturnValuesOnConditionCheckFailure=["ALL_OLD", "NONE"])
        return expressions.finish(request)

    def search(self, operation: str, table: str) -> Json:
        expressions, legacy = Expressions(self.random), self.chance(0.2)
        request, schema = {"TableName": table} | self.options(Limit=[1, 2, 50]), KEYS[table]
        if table == "indexed" and self.chance(0.6):
            request["IndexName"] = self.random.choice(list(INDEXES))
            schema = INDEXES[request["IndexName"]]
        else:
            request |= self.options(ConsistentRead=[True, False])
        if operation == "Query":
            name, kind = next(iter(schema.items()))
            request |= self.options(0.5, ScanIndexForward=[True, False])
            if legacy:
                request["KeyConditions"] = {name: {"ComparisonOperator": "EQ", "AttributeValueList": [self.key_value(kind)]}}
            else:
                request["KeyConditionExpression"] = expressions.key_condition(schema)
        if self.chance(0.15):
            request["ExclusiveStartKey"] = {name: self.key_value(kind) for name, kind in (KEYS[table] | schema).items()}
        elif operation == "Scan" and self.chance(0.1):
            request |= {"Segment": 0, "TotalSegments": self.random.choice([1, 3])}
        if self.chance(0.5):
            request |= {f"{operation}Filter": expressions.comparisons()} if legacy else {"FilterExpression": expressions.condition()}
        if self.chance(0.3):
            request |= {"AttributesToGet": self.some(USUAL, 3)} if legacy else {"ProjectionExpression": expressions.projection()}
        else:
            request |= self.options(Select=["COUNT", "ALL_ATTRIBUTES"])
        return expressions.finish(request)

    def statement(self, table: str, reads: bool) -> Json:
        key, name = self.key(table), self.random.choice(list(USUAL))
        where, parameters = " AND ".join(f"{attribute} = ?" for attribute in key), list(key.values())
        if self.chance(0.3):
            tests = {"= ?": [self.value_for(name)], "<> ?": [self.value_for(name)], "IS MISSING": [], "IS NOT MISSING": []}
            test = self.random.choice(list(tests))
            where, parameters = f"{where} AND {name} {test}", parameters + tests[test]
        item = self.item(key)
        forms = {f'SELECT {columns} FROM "{table}" WHERE {where}': parameters for columns in ("*", "s, n")} if reads else {
            f'INSERT INTO "{table}" VALUE {{{", ".join(f"{attribute!r}: ?" for attribute in item)}}}': list(item.values()),
            f'UPDATE "{table}" SET {name} = ? WHERE {where}': [self.value_for(name), *parameters],
            f'UPDATE "{table}" SET n = n + 1 REMOVE t WHERE {where}': parameters,
            f'DELETE FROM "{table}" WHERE {where}': parameters,
        }  # fmt: skip
        text = self.random.choice(list(forms))
        return {"Statement": text, "Parameters": forms[text]}

    def statements(self, operation: str) -> Json:
        reads = self.chance(0.4)
        each = [self.statement(table, reads) for table in self.some(KEYS, 3)]
        if operation == "ExecuteStatement":
            return each[0]
        return {"TransactStatements" if operation == "ExecuteTransaction" else "Statements": each}

    def several(self, operation: str) -> Json:
        tables = self.random.choices(list(KEYS), k=self.random.randint(1, 4))
        distinct = {repr(target): target for target in ((table, self.key(table)) for table in tables)}
        actions, by_table = [], {}
        for table, key in distinct.values():
            if operation == "TransactWriteItems":
                verb = self.random.choice(["Put", "Put", "Update", "Update", "Delete", "ConditionCheck"])
                actions.append({verb: self.write(verb, table, key, legacy=False)})
            elif operation == "TransactGetItems":
                actions.append({"Get": self.get(legacy=False) | {"TableName": table, "Key": key}})
            elif operation == "BatchGetItem":
                gets = self.get(legacy=self.chance(0.2)) | self.options(ConsistentRead=[True, False])
                by_table.setdefault(table, gets | {"Keys": []})["Keys"].append(key)
            else:
                write = {"PutRequest": {"Item": self.item(key)}} if self.chance(0.8) else {"DeleteRequest": {"Key": key}}
                by_table.setdefault(table, []).append(write)
        return {"TransactItems": actions} if actions else {"RequestItems": by_table}
