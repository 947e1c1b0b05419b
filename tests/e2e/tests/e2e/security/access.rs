use serde_json::json;

use super::{Guarded, definition, key, put};
use crate::harness::Shape;

#[tokio::test]
async fn a_key_is_held_to_its_level_and_its_tables_in_every_action() {
    let guarded = Guarded::start(Shape::Cluster).await;
    let before = guarded.contents().await;
    let (own, other) = (put("orders", "new", "x"), key("salaries", "a"));
    let beside_own = |action| json!({"TransactItems": [{"Put": own}, action]});
    let mut check = other.clone();
    check["ConditionExpression"] = json!("attribute_exists(id)");
    let mut peek = other.clone();
    peek["ReturnValues"] = json!("ALL_OLD");
    let (puts, keys) =
        (json!([{"PutRequest": {"Item": own["Item"]}}]), json!({"Keys": [other["Key"]]}));
    let gets = json!({"TransactItems": [{"Get": key("orders", "a")}, {"Get": other}]});

    for (id, operation, body) in [
        ("reports", "PutItem", own.clone()),
        ("reports", "UpdateItem", key("orders", "new")),
        ("reports", "DeleteItem", key("orders", "a")),
        ("reports", "TransactWriteItems", json!({"TransactItems": [{"Put": own}]})),
        ("reports", "BatchWriteItem", json!({"RequestItems": {"orders": puts}})),
        ("shop", "CreateTable", definition("orders2")),
        ("shop", "DeleteTable", json!({"TableName": "orders"})),
        ("shop", "DescribeTable", json!({"TableName": "salaries"})),
        ("shop", "GetItem", other.clone()),
        ("shop", "GetItem", key("missing", "a")),
        ("shop", "Scan", json!({"TableName": "salaries"})),
        ("shop", "DeleteItem", peek),
        ("shop", "TransactWriteItems", beside_own(json!({"Delete": other}))),
        ("shop", "TransactWriteItems", beside_own(json!({"ConditionCheck": check}))),
        ("shop", "TransactGetItems", gets),
        ("shop", "BatchWriteItem", json!({"RequestItems": {"orders": puts, "salaries": puts}})),
        ("shop", "BatchGetItem", json!({"RequestItems": {"orders": keys, "salaries": keys}})),
    ] {
        let answer = guarded.call(id, operation, &body).await;
        assert_eq!(answer.error(), "AccessDeniedException", "{id} {operation} {body}");
        assert!(!answer.body.contains("confidential"));
    }
    assert_eq!(guarded.contents().await, before);

    let listed = guarded.call("shop", "ListTables", &json!({})).await.ok();
    assert_eq!(listed["TableNames"], json!(["orders"]));
    guarded.call("shop", "PutItem", &own).await.ok();
    let read = guarded.call("reports", "GetItem", &other).await.ok();
    assert_eq!(read["Item"]["note"]["S"], "confidential");
}

#[tokio::test]
async fn one_key_cannot_replay_block_or_detect_the_token_of_another() {
    let guarded = Guarded::start(Shape::Solo).await;
    let deposit = async |id, token: &str, amount: u32| {
        let mut update = key("orders", "till");
        update["UpdateExpression"] = json!("ADD n :n");
        update["ExpressionAttributeValues"] = json!({":n": {"N": amount.to_string()}});
        let body = json!({"ClientRequestToken": token, "TransactItems": [{"Update": update}]});
        guarded.call(id, "TransactWriteItems", &body).await.error()
    };
    assert_eq!(deposit("shop", "same", 1).await, "");
    assert_eq!(deposit("admin", "same", 1).await, "");
    assert_eq!(deposit("shop", "same", 1).await, "");

    assert_eq!(deposit("admin", "differs", 10).await, "");
    assert_eq!(deposit("shop", "differs", 100).await, "");
    assert_eq!(deposit("shop", "differs", 10).await, "IdempotentParameterMismatchException");

    let till = guarded.call("shop", "GetItem", &key("orders", "till")).await.ok();
    assert_eq!(till["Item"]["n"]["N"], "112");
}
