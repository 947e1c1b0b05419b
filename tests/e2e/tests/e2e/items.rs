//! Single items: values, keys, expressions, and what an answer carries.

use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{B, Bool, Bs, L, M, Ns, Null, Ss};
use aws_sdk_dynamodb::types::{
    ConsumedCapacity, ReturnConsumedCapacity, ReturnValue, ReturnValuesOnConditionCheckFailure,
};
use serde_json::json;

use crate::harness::Server;
use crate::harness::sdk::{Table, assert_refused, item, key, n, row, s};

in_both_shapes!(
    all_ten_types_of_value_come_back_as_they_went_in,
    arithmetic_is_exact_to_38_digits,
    a_composite_key_names_one_item_however_its_number_is_spelled,
    an_update_applies_all_its_clauses_and_a_projection_picks_from_the_result,
    a_write_happens_only_if_its_condition_holds,
    a_write_returns_the_values_that_were_asked_for,
    consumed_capacity_follows_the_size_of_the_item,
    an_item_may_have_400_kb_and_32_levels_and_no_more,
    answers_carry_the_headers_that_sdks_check,
);

async fn all_ten_types_of_value_come_back_as_they_went_in(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let sent = item([
        ("id", s("all")),
        ("string", s("\"quoted\" \\ \n \u{0} é 世界 🧭")),
        ("number", n("-12.5")),
        ("binary", B(Blob::new((0..=255).collect::<Vec<u8>>()))),
        ("boolean", Bool(false)),
        ("null", Null(true)),
        ("list", L(vec![s(""), n(0), L(vec![]), M(item([]))])),
        ("map", M(item([("a.b", M(item([("ü", B(Blob::new([])))])))]))),
        ("strings", Ss(vec!["a".into(), "b".into()])),
        ("numbers", Ns(vec!["1".into(), "2.5".into()])),
        ("binaries", Bs(vec![Blob::new([0]), Blob::new([255, 1])])),
    ]);
    table.put(sent.clone()).await;
    assert_eq!(table.get(key("all")).await, Some(sent));
    assert_eq!(table.get(key("other")).await, None);
}

async fn arithmetic_is_exact_to_38_digits(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let nines = "9".repeat(38);
    let cases = [
        ("0.1", "0.2", Some("0.3")),
        ("1.50", "-15E-1", Some("0")),
        ("99999999999999999999999999999999999998", "1", Some(nines.as_str())),
        ("1", "1E-37", Some("1.0000000000000000000000000000000000001")),
        ("1", "1E-38", None),
        ("9E125", "9E125", None),
    ];
    for (left, right, sum) in cases {
        table.put(item([("id", s("sum")), ("n", n(left))])).await;
        let request = table.db.update_item().table_name(&table.name).set_key(Some(key("sum")));
        let request = request.update_expression("SET n = n + :right");
        let result = request.expression_attribute_values(":right", n(right)).send().await;
        match sum {
            Some(sum) => assert_eq!(table.get(key("sum")).await.unwrap()["n"], n(sum)),
            None => assert_refused(result, "ValidationException", ""),
        }
    }
}

async fn a_composite_key_names_one_item_however_its_number_is_spelled(server: &Server) {
    let table = Table::keyed(server.sdk(), &[("device", "B"), ("at", "N")]).await;
    let key = |device: u8, at: &str| item([("device", B(Blob::new([device, 0]))), ("at", n(at))]);
    table.put(key(1, "1.0E2")).await;

    assert_eq!(table.get(key(1, "0100.00")).await, Some(key(1, "100")));
    assert_eq!(table.get(key(1, "-100")).await, None);
    assert_eq!(table.get(key(2, "100")).await, None);
    let half = table.db.get_item().table_name(&table.name).key("at", n(100)).send().await;
    assert_refused(half, "ValidationException", "key");
}

async fn an_update_applies_all_its_clauses_and_a_projection_picks_from_the_result(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let strings = |text: &str| Ss(text.chars().map(String::from).collect());
    let profile = |name| M(item([("name", s(name)), ("age", n(36))]));
    let mut before = row("a", 1);
    before.extend(item([("profile", profile("Ada")), ("tags", strings("xy"))]));
    before.extend(item([("events", L(vec![n(1)])), ("draft", Bool(true))]));
    table.put(before).await;

    let request = table.db.update_item().table_name(&table.name).set_key(Some(key("a")));
    let request = request
        .update_expression(
            "SET profile.#name = :name, events = list_append(events, :more), \
             earlier = if_not_exists(earlier, n) REMOVE draft ADD n :two DELETE tags :x",
        )
        .expression_attribute_names("#name", "name")
        .set_expression_attribute_values(Some(item([
            (":name", s("Grace")),
            (":more", L(vec![n(2), n(3)])),
            (":two", n(2)),
            (":x", strings("x")),
        ])));
    request.send().await.unwrap();
    let mut after = row("a", 3);
    after.extend(item([("profile", profile("Grace")), ("tags", strings("y"))]));
    after.extend(item([("events", L(vec![n(1), n(2), n(3)])), ("earlier", n(1))]));
    assert_eq!(table.get(key("a")).await, Some(after));

    let get = table.db.get_item().table_name(&table.name).set_key(Some(key("a")));
    let picked = get.clone().projection_expression("profile.age, events[2], draft").send().await;
    let expected = item([("profile", M(item([("age", n(36))]))), ("events", L(vec![n(3)]))]);
    assert_eq!(picked.unwrap().item, Some(expected));
    let reserved = get.projection_expression("profile.name").send().await;
    assert_refused(reserved, "ValidationException", "reserved keyword: name");
}

async fn a_write_happens_only_if_its_condition_holds(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let stored = item([("id", s("a")), ("n", n(5)), ("word", s("sextant"))]);
    let values = item([(":one", n(1)), (":nine", n(9)), (":ant", s("ant")), (":N", s("N"))]);
    let cases = [
        ("n BETWEEN :one AND :nine", true),
        ("n IN (:one, :nine)", false),
        ("contains(word, :ant) AND NOT begins_with(word, :ant)", true),
        ("size(word) >= :nine OR attribute_not_exists(id)", false),
        ("attribute_type(n, :N) AND absent <> :one", true),
        ("word < :nine", false),
    ];
    for (condition, holds) in cases {
        table.put(stored.clone()).await;
        let mut used = values.clone();
        used.retain(|name, _| condition.contains(name));
        let request = table.db.update_item().table_name(&table.name).set_key(Some(key("a")));
        let request = request
            .update_expression("REMOVE word")
            .condition_expression(condition)
            .set_expression_attribute_values(Some(used))
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        match request.send().await.map_err(|error| error.into_service_error()) {
            Ok(_) if holds => {}
            Err(UpdateItemError::ConditionalCheckFailedException(failed)) if !holds => {
                assert_eq!(failed.item(), Some(&stored));
            }
            other => panic!("{condition}: {other:?}"),
        }
        let expected = if holds { row("a", 5) } else { stored.clone() };
        assert_eq!(table.get(key("a")).await, Some(expected), "{condition}");
    }
}

async fn a_write_returns_the_values_that_were_asked_for(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let Table { db, name } = &table;
    let cases = [
        (ReturnValue::None, None),
        (ReturnValue::AllOld, Some(row("a", 1))),
        (ReturnValue::UpdatedOld, Some(item([("n", n(1))]))),
        (ReturnValue::AllNew, Some(row("a", 2))),
        (ReturnValue::UpdatedNew, Some(item([("n", n(2))]))),
    ];
    for (wanted, expected) in cases {
        table.put(row("a", 1)).await;
        let request = db.update_item().table_name(name).set_key(Some(key("a")));
        let request = request.update_expression("SET n = n + n").return_values(wanted.clone());
        assert_eq!(request.send().await.unwrap().attributes, expected, "{wanted}");
    }

    let put = db.put_item().table_name(name).set_item(Some(row("a", 3)));
    let put = put.return_values(ReturnValue::AllOld).send().await;
    assert_eq!(put.unwrap().attributes, Some(row("a", 2)));
    for expected in [Some(row("a", 3)), None] {
        let delete = db.delete_item().table_name(name).set_key(Some(key("a")));
        let delete = delete.return_values(ReturnValue::AllOld).send().await;
        assert_eq!(delete.unwrap().attributes, expected);
    }
}

async fn consumed_capacity_follows_the_size_of_the_item(server: &Server) {
    let table = Table::new(server.sdk()).await;
    let Table { db, name } = &table;
    let total = || ReturnConsumedCapacity::Total;
    let units = |consumed: &[ConsumedCapacity]| -> f64 {
        assert!(consumed.iter().all(|consumed| consumed.table_name() == Some(name)));
        consumed.iter().map(|consumed| consumed.capacity_units.unwrap()).sum()
    };
    // A unit writes 1 KB or reads 4 KB, and a transaction pays twice.
    let large = item([("id", s("a")), ("text", s("x".repeat(5000)))]);

    let put = db.put_item().table_name(name).set_item(Some(large.clone()));
    let put = put.return_consumed_capacity(total()).send().await.unwrap();
    assert_eq!(units(put.consumed_capacity.as_slice()), 5.0);
    for (consistent, expected) in [(true, 2.0), (false, 1.0)] {
        let get = db.get_item().table_name(name).set_key(Some(key("a")));
        let get = get.consistent_read(consistent).return_consumed_capacity(total()).send().await;
        assert_eq!(units(get.unwrap().consumed_capacity.as_slice()), expected);
    }
    let write = db.transact_write_items().transact_items(table.putting(large));
    let write = write.transact_items(table.adding("b", 1)).return_consumed_capacity(total());
    assert_eq!(units(write.send().await.unwrap().consumed_capacity()), 12.0);
    let read = db.transact_get_items().transact_items(table.getting(key("a")));
    let read = read.return_consumed_capacity(total()).send().await.unwrap();
    assert_eq!(units(read.consumed_capacity()), 4.0);
}

async fn an_item_may_have_400_kb_and_32_levels_and_no_more(server: &Server) {
    let table = Table::new(server.sdk()).await;
    // The names and the key take four bytes.
    let sized = |bytes: usize| s("x".repeat(bytes - 4));
    let nested = |levels| (1..levels).fold(n(1), |inner, _| L(vec![inner]));
    let cases = [(sized(409_600), sized(409_601), "size"), (nested(32), nested(33), "Nesting")];
    for (most, too_much, words) in cases {
        let [most, too_much] = [most, too_much].map(|value| item([("id", s("a")), ("v", value)]));
        table.put(most.clone()).await;
        let put = table.db.put_item().table_name(&table.name).set_item(Some(too_much));
        assert_refused(put.send().await, "ValidationException", words);
        assert!(table.get(key("a")).await == Some(most));
    }
}

async fn answers_carry_the_headers_that_sdks_check(server: &Server) {
    let mut ids = Vec::new();
    for (operation, error) in [("ListTables", ""), ("Levitate", "UnknownOperationException")] {
        let answer = server.call(operation, &json!({})).await;
        assert_eq!(answer.error(), error);
        assert_eq!(answer.headers["content-type"], "application/x-amz-json-1.0");
        let checksum = crc32fast::hash(answer.body.as_bytes());
        assert_eq!(answer.headers["x-amz-crc32"], checksum.to_string());
        ids.push(answer.headers["x-amzn-requestid"].clone());
    }
    assert_ne!(ids[0], ids[1]);
}
