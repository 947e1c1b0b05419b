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
UNPROJECTED = '"IndexName": "local"'

RULES = [
    # Results.
    Rule("FAULT: it adds the key to a projection in TransactGetItems (API reference: Get)",
         where="^Responses$", request="^TransactGetItems.*ProjectionExpression"),
    Rule("FAULT: it creates an absent item by an update that only removes (test_update_item_non_existent)",
         where="^(stored item|Attributes)$", ours="^null$", request="REMOVE|DELETE"),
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
    Rule("FAULT: it evaluates the other actions of a transaction that has a bad key (test_transact_write_cancellation_reasons_validationerror)",
         ours="^TransactionCanceled.*(key element|the key|for key|Index Key|hashkey|range keys)", theirs="^TransactionCanceled"),
    # Requests that it should refuse.
    Rule("FAULT: it misses an undefined placeholder, or finds it late (test_filter_expression_missing_val, test_transact_write_items_missing_name)",
         ours="is not defined; attribute"),
    Rule("FAULT: it misses an unused placeholder (test_unused_entries_no_expression, test_transact_write_items_unused_name)",
         ours="unused in expressions|can only be specified when using|must not be empty$"),
    Rule("FAULT: it misses a constant of the wrong type (test_filter_expression_le_bad_type, test_filter_expression_between_bad_type, test_filter_expression_attribute_type)",
         ours="Incorrect operand type|BETWEEN operator requires|Invalid attribute type name"),
    Rule("FAULT: it misses an empty or oversized key value (test_key_empty_string_value, test_gsi_limit_partition_key_len_2048)",
         ours="cannot contain an empty|Size limit exceeded for Index Key|exceeded the (maximum )?size limit"),
    Rule("FAULT: it misses a constraint of the API's model, or reports it in words of its own",
         ours="failed to satisfy constraint|is required but was not present", theirs="^(?!.*failed to satisfy constraint)"),
    Rule("FAULT: it misses a fault in a table's definition (test_create_table_duplicate_attribute_name, test_create_table_billing_mode_errors, test_streams)",
         ours="Duplicate AttributeName|must both be specified|ViewType is required|must be specified for index"),
    Rule("FAULT: it misses JSON of the wrong type (test_transact_write_items_serialization_exception)",
         ours="^SerializationException", theirs="^(?!SerializationException)"),
    # Requests that both refuse.
    Rule("OPEN: both give a SerializationException, in other words",
         ours="^SerializationException", theirs="^SerializationException"),
    Rule("OPEN: both refuse a value for one reason, with another opening",
         ours=f"{REFUSED}.*({BAD_VALUE})", theirs=f"{REFUSED}.*({BAD_VALUE})"),
    Rule("OPEN: both refuse a malformed expression, and point at other tokens",
         ours=f"{REFUSED}.*Invalid \\w+Expression", theirs=f"{REFUSED}.*(Expression|Expected )"),
]  # fmt: skip


def explain(difference: Difference) -> str | None:
    return next((rule.reason for rule in RULES if rule.fits(difference)), None)
