use fastrand::Rng;
use serde_json::json;
use sextant_expression::{Condition, Projection};

use crate::{item, placeholders, sample};

fn parse(text: &str) -> Condition {
    Condition::parse("ConditionExpression", text, &mut placeholders())
        .unwrap_or_else(|invalid| panic!("{text}: {invalid}"))
}

#[test]
fn each_test_means_what_it_means_in_dynamodb() {
    for (text, holds) in [
        ("n = :2 and #n >= :2 AND n <= :2 AND :1 < n AND (n) > (:1)", true),
        ("n = :ab OR n < :ab OR n > :ab OR gone < :1 OR gone = lost", false),
        ("n <> :ab AND gone <> :1 AND gone <> lost", true),
        ("n BETWEEN :2 AND :3 AND n BETWEEN m.x AND :2", true),
        ("n BETWEEN :3 AND m.x", false),
        ("n IN (:ab, l[2])", true),
        ("gone IN (lost, :1)", false),
        ("attribute_exists(#dotted) AND attribute_exists (m.l[0].y)", true),
        (
            "attribute_not_exists(a.b) AND attribute_not_exists(l[3]) AND attribute_not_exists(m[0])",
            true,
        ),
        ("attribute_type(n, :N) AND NOT attribute_type(ns, :N)", true),
        ("begins_with(s, :ab)", true),
        ("begins_with(s, :bc) OR begins_with(b, :ab)", false),
        ("contains(s, :bc) AND contains(b, :bytes) AND contains(ns, :1) AND contains(l, :2)", true),
        ("contains(ns, :3) OR contains(m, :1) OR contains(s, :bytes)", false),
        (
            "size(s) = :3 AND size(b) = :3 AND size(l) = :3 AND size(m) = :2 AND (size(:ab)) = :2",
            true,
        ),
        ("size(n) >= :1 OR size(gone) < :1", false),
    ] {
        assert_eq!(parse(text).holds(&sample()), holds, "{text}");
    }
}

/// Some logic, with its value and how tightly its outermost operator binds.
fn logic(rng: &mut Rng, levels: usize) -> (String, bool, usize) {
    let binding = if levels == 0 { 3 } else { rng.usize(..4) };
    if binding == 3 {
        let holds = rng.bool();
        return (if holds { "n BETWEEN :1 AND :3" } else { "contains(l, :3)" }.into(), holds, 3);
    }
    let [(left, a), (right, b)] = [(); 2].map(|()| {
        let (text, holds, own) = logic(rng, levels - 1);
        (if own < binding || rng.u8(..4) == 0 { format!("({text})") } else { text }, holds)
    });
    match binding {
        0 => (format!("{left} OR {right}"), a || b, 0),
        1 => (format!("{left} AND {right}"), a && b, 1),
        _ => (format!("NOT {left}"), !a, 2),
    }
}

#[test]
fn not_binds_before_and_which_binds_before_or() {
    let (mut rng, sample) = (Rng::with_seed(1), sample());
    for _ in 0..2000 {
        let (text, holds, _) = logic(&mut rng, 4);
        assert_eq!(parse(&text).holds(&sample), holds, "{text}");
    }
}

#[test]
fn a_condition_lists_the_attributes_that_it_mentions() {
    let condition = parse("size(a.x) IN (b, :1) OR c BETWEEN d AND e OR attribute_exists(f[1])");
    assert_eq!(condition.attributes().collect::<String>(), "abcdef");
}

#[test]
fn a_projection_keeps_the_shape_of_what_it_finds() {
    for (text, expected) in [
        ("n, #dotted, gone", json!({"n": 2, "a.b": true})),
        ("l[2], l[0], l[7]", json!({"l": [0, 2]})),
        ("m.l[0].z, m.x", json!({"m": {"x": 1, "l": [{"z": "b"}]}})),
        ("m.gone, l.x, n[0]", json!({})),
    ] {
        assert_eq!(
            Projection::parse(text, &mut placeholders()).unwrap().apply(&sample()),
            item(&expected),
            "{text}"
        );
    }
}
