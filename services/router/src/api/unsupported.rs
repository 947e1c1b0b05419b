//! The operations of DynamoDB that Sextant lacks. Each is refused with what to do instead.

use crate::error::ApiError;

/// A part of some operations' names, and advice for them all.
const FAMILIES: [(&str, &str); 9] = [
    ("Export", "Use `sextant export` or `sextant dump`."),
    ("Import", "Use `sextant import`."),
    ("Bulk", "Use `sextant import` or BatchWriteItem."),
    ("GlobalTable", "Every table is replicated within its cluster."),
    ("ReplicaAutoScaling", "Throughput is not limited."),
    ("Kinesis", "Read the table's stream."),
    ("ResourcePolicy", "Access is granted in the keys file."),
    ("ContributorInsights", "Read the server's metrics."),
    ("SearchVectors", "There are no vector indexes."),
];

/// DynamoDB gives no message for a name that it does not know, and neither does Sextant.
pub fn refusal(target: &str) -> ApiError {
    let name = target.strip_prefix("DynamoDB_20120810.").unwrap_or_default();
    let advice = FAMILIES.iter().find(|(part, _)| name.contains(part));
    ApiError::unknown_operation(advice.map_or(String::new(), |(_, advice)| {
        format!("{} is not supported by Sextant. {advice}", sextant_item::excerpt(name))
    }))
}
