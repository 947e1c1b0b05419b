"""The kinds of difference that are understood. The first rule that fits explains a difference.

Evidence is Amazon's API reference or developer guide, or a test of ScyllaDB's (named `test_...`,
from its test/alternator folder), which was checked against Amazon DynamoDB. An OPEN rule has no
evidence either way. All but a few of those are about the words of a refusal that both servers make.
"""

import re
from dataclasses import dataclass

from compare import Difference, text


@dataclass(frozen=True)
class Rule:
    """Each pattern is searched for in its part of a difference."""

    reason: str
    where: str = "^outcome$"
    ours: str = ""
    theirs: str = ""
    request: str = ""

    def fits(self, difference: Difference) -> bool:
        parts = [
            (self.where, difference.where),
            (self.ours, difference.ours),
            (self.theirs, difference.theirs),
            (self.request, f"{difference.operation} {text(difference.request)}"),
        ]
        return all(re.search(pattern, part, re.DOTALL) for pattern, part in parts)


REFUSED = "^ValidationException"
BAD_VALUE = (
    "Supplied AttributeValue|Input collection|set  may not be empty|sets should not be empty"
    "|Null attribute value|numeric value|Number (over|under)flow|38 significant"
)
UNAPPLIABLE = "does not exist in the item|incorrect data type|Number overflow|38 significant|invalid for update"
UNPROJECTED = '"IndexName": "local"'

OPENING = re.compile("1 validation error detected: |One or more parameter values were invalid: ")

RULES = [
    # Results.
    Rule("FAULT: it adds the key to a projection in TransactGetItems (API reference: Get)",
         where="^Responses$", request="^TransactGetItems.*ProjectionExpression"),
    Rule("FAULT: it creates an absent item by an update that only removes (test_update_item_non_existent)",
         where="^(stored item|Attributes)$", ours="^null$", request="REMOVE|DELETE"),
    Rule("FAULT: it returns a key as the old values of an absent item (test_update_item_returnvalues_all_old)",
         where="^Attributes$", ours="^null$", theirs='^{("c": {[^{}]*}, )?"p": {[^{}]*}}$', request="ALL_OLD"),
    Rule("FAULT: it does not fetch what a local index lacks (guide: Local secondary indexes; test_lsi_get_not_projected_attribute)",
         where="^(Items|Count|ConsumedCapacity)$", request=f"^(?=.*{UNPROJECTED})(?=.*(Filter|Projection|AttributesToGet|ALL_ATTRIBUTES))"),
    Rule("FAULT: it charges a Scan of a local index to the table (API reference: ConsumedCapacity)",
         where="^ConsumedCapacity$", request=f"^Scan.*{UNPROJECTED}"),
    Rule("FAULT: its descriptions lack members (API reference: TableDescription; test_describe_table_billing)",
         where="^Table.*(WarmThroughput|DeletionProtectionEnabled|BillingModeSummary)$", theirs='^(null|{"BillingMode": "PAY_PER_REQUEST"})$'),
    Rule("FAULT: its descriptions have a member that the API does not (API reference: TableDescription)",
         where="TableThroughputModeSummary$"),
    Rule("FAULT: its NOT_CONTAINS holds of a missing attribute (test_update_expected_1_not_contains)",
         ours="^ConditionalCheckFailed", request='"Expected".*NOT_CONTAINS'),
    Rule("OPEN: its NOT_CONTAINS holds of a missing attribute in a filter too",
         where="^(Items|Count)$", request="NOT_CONTAINS"),
    Rule("FAULT: it returns a whole list of which one element was updated (test_update_item_returnvalues_nested)",
         where="^Attributes$", request='UPDATED_.*"UpdateExpression": "[^"]*\\['),
    Rule("FAULT: it blames a cancellation on a DELETE statement that it accepts by itself (guide: PartiQL delete statements)",
         ours="^TransactionCanceled", theirs="^TransactionCanceled.*ConditionalCheckFailed", request='"DELETE FROM [^}]* AND [^c]'),
    Rule("FAULT: its DELETE takes 2.50 and 2.5 for two members of a set (guide: Data types)",
         where="^(stored item|Attributes)$", request='^(?=.*DELETE).*"NS": [^]]*"(2.50|1e2|1e-100)"'),
    Rule("FAULT: its ADD takes 1e2 and 100 for two members of a set (guide: Data types)",
         theirs="Input collection contains duplicates", ours="^(?!.*duplicates)", request="ADD"),
    Rule("FAULT: it refuses to remove a nested path from an absent item (test_nested_attribute_remove_from_missing_item)",
         theirs="document path provided in the update", request="REMOVE"),
    Rule("FAULT: it words an inexact sum differently (test_update_expression_plus_imprecise)",
         ours="Number overflow", theirs="38 significant digits"),
    Rule("FAULT: it lets a Query of a table without a sort key be resumed (test_query_no_sort_key_exclusive_start_key)",
         ours="exclusive start key is invalid"),
    Rule("OPEN: it ends such a Query with a LastEvaluatedKey, which could not be sent back",
         where="^LastEvaluatedKey$", ours="^null$", request='^Query.*"Limit": 1.*"plain"'),
    Rule("FAULT: it refuses KeyConditions beside a ProjectionExpression (test_projection_expression_query)",
         theirs="Non-expression parameters: {KeyConditions}"),
    Rule("OPEN: it refuses an operand in parentheses",
         theirs='Syntax error; token: "\\)"', request="\\( [#:]?\\w+[^(),=<>]* \\)"),
    Rule("FAULT: it evaluates the other actions of a transaction that has a bad key (test_transact_write_cancellation_reasons_validationerror)",
         ours="^TransactionCanceled.*(key element|the key|for key|Index Key|hashkey|range keys)", theirs="^TransactionCanceled"),
    # Requests that it should refuse.
    Rule("FAULT: it misses an undefined placeholder, or finds it late (test_filter_expression_missing_val, test_transact_write_items_missing_name)",
         ours="is not defined; attribute"),
    Rule("FAULT: it misses an unused placeholder (test_unused_entries_no_expression, test_transact_write_items_unused_name)",
         ours="unused in expressions|can only be specified when using|must not be empty$"),
    Rule("FAULT: it misses a constant of the wrong type (test_filter_expression_le_bad_type, test_filter_expression_between_bad_type, test_filter_expression_attribute_type)",
         ours="is not valid for \\w+ AttributeValue type|must be of same type|Incorrect operand type|BETWEEN operator requires|Invalid attribute type name"),
    Rule("FAULT: it misses an empty or oversized key value (test_key_empty_string_value, test_gsi_limit_partition_key_len_2048)",
         ours="cannot contain an empty|Size limit exceeded for Index Key|exceeded the (maximum )?size limit"),
    Rule("FAULT: it misses a constraint of the API's model, or reports it in words of its own",
         ours="failed to satisfy constraint|parameter.* is required", theirs="^(?!.*failed to satisfy constraint)"),
    Rule("FAULT: it misses a fault in a table's definition (test_create_table_duplicate_attribute_name, test_create_table_billing_mode_errors, test_create_streams_wrong_type)",
         ours="Duplicate AttributeName|must both be specified|ViewType is required|must be specified for index"),
    Rule("FAULT: it lets a transaction update a key (test_update_expression_cannot_modify_key)",
         ours="^TransactionCanceled.*Cannot update attribute"),
    Rule("FAULT: it misses a bad value in AttributeUpdates (test_update_item_delete, test_update_item_empty_attribute)",
         ours=BAD_VALUE, theirs=f"^(?!.*({BAD_VALUE}))", request="AttributeUpdates"),
    Rule("FAULT: it does not say that a starting key does not match (test_query_exclusivestartkey_wrong_types)",
         ours="starting key is invalid: The provided key element", theirs=REFUSED),
    Rule("FAULT: it misses JSON of the wrong type (test_transact_write_items_serialization_exception)",
         ours="^SerializationException", theirs="^(?!SerializationException)"),
    # Requests that both refuse.
    Rule("OPEN: both give a SerializationException, in other words",
         ours="^SerializationException", theirs="^SerializationException"),
    Rule("OPEN: both refuse a value for one reason, with another opening",
         ours=f"{REFUSED}.*({BAD_VALUE})", theirs=f"{REFUSED}.*({BAD_VALUE})"),
    Rule("OPEN: both refuse a malformed expression, and point at other tokens",
         ours=f"{REFUSED}.*Invalid [\\w ]+Expression", theirs=f"{REFUSED}.*(Expression|Expected |reserved keyword)"),
    Rule("OPEN: it lets a statement have spare parameters",
         ours="Number of parameters in request and statement"),
    Rule("OPEN: both refuse a malformed statement, in other words",
         ours="Statement wasn't well formed", theirs="well formed|Unsupported operation"),
    Rule("OPEN: both refuse a key of the wrong type in ExecuteTransaction, in other words",
         ours="data type should match|Key value must be", theirs="Key value must be|key element does not match|Type mismatch for key|must specify the primary key"),
    Rule("FAULT: it names the table's keySchema for an index's",
         ours="SecondaryIndexes\\.1\\.member\\.keySchema'", theirs="at 'keySchema'"),
    Rule("OPEN: both refuse an undefined or unused key attribute, in other words or another order",
         ours="key attributes are not defined|are not used", theirs="are not defined|have no definition|are not used"),
    Rule("OPEN: it counts a refused statement of a batch as a duplicate",
         ours="^success", theirs="keys contains duplicates", request="^BatchExecuteStatement"),
    Rule("OPEN: Sextant does not print a list that is too long or too short in full",
         ours="\\(\\.\\.\\.\\)", theirs="failed to satisfy constraint"),
    Rule("OPEN: an update fails in two ways on its item, and each names another",
         ours=UNAPPLIABLE, theirs=UNAPPLIABLE, request='"UpdateExpression": "[^"]*(,|[]\\w] (SET|ADD|DELETE|REMOVE))'),
    Rule("OPEN: a request has a second fault in its starting key or its index, which it names first",
         ours=REFUSED, theirs="starting key|start key|cannot be restarted|Consistent reads", request='"(Projection|Filter|KeyCondition)Expression"|nosuch'),
    Rule("OPEN: a batch mixes kinds of projection and has a second fault, which it names first",
         ours="Can not use both", theirs=f"{REFUSED}|^Serialization", request="^BatchGetItem"),
]  # fmt: skip


def explain(difference: Difference) -> str | None:
    ours, theirs = (OPENING.sub("", message) for message in (difference.ours, difference.theirs))
    if ours == theirs:
        return "OPEN: both give one reason, with another opening"
    return next((rule.reason for rule in RULES if rule.fits(difference)), None)
