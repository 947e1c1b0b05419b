use fastrand::Rng;
use sextant_item::json::{self, JsonValue};
use sextant_item::{Invalid, MAX_DEPTH, Value};

use crate::{generate, item};

fn read(text: &str) -> Result<Result<Value, Invalid>, serde_json::Error> {
    serde_json::from_str(text).map(|JsonValue(value)| value)
}

#[test]
fn both_writers_write_what_the_reader_reads() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..2000 {
        let original = generate::item(&mut rng, 3);
        let (mut from_tree, mut from_packed) = (Vec::new(), Vec::new());
        json::write_item(&mut from_tree, &original);
        json::write_packed(&mut from_packed, &original.pack()).unwrap();
        assert_eq!(from_tree, from_packed);
        assert_eq!(item(str::from_utf8(&from_packed).unwrap()), original);
    }
}

#[test]
fn a_value_that_is_not_allowed_is_kept_as_a_refusal() {
    for (text, refusal) in [
        ("{}", "Supplied AttributeValue is empty"),
        ("null", "Supplied AttributeValue is empty"),
        (r#"{"S":null,"X":1}"#, "Supplied AttributeValue is empty"),
        (r#"{"S":"a","N":"1"}"#, "more than one datatypes set"),
        (r#"{"NULL":false}"#, "must have the value of true"),
        (r#"{"L":[{"N":"x"},{"N":"y"}]}"#, "numeric value: x"),
        (r#"{"SS":[]}"#, "An string set  may not be empty"),
        (r#"{"NS":[]}"#, "An number set  may not be empty"),
        (r#"{"BS":[]}"#, "Binary sets should not be empty"),
        (r#"{"SS":["b","a","b"]}"#, r#"Input collection ["b", "a", "b"] contains duplicates."#),
        (r#"{"NS":["1","1.0"]}"#, "Input collection contains duplicates"),
        (r#"{"BS":["YQ==","YQ=="]}"#, r#"["YQ==","YQ=="]of type BS contains duplicates."#),
        (r#"{"M":{"":{"S":""}}}"#, "Empty attribute name"),
    ] {
        let Invalid(given) = read(text).unwrap().unwrap_err();
        assert!(given.contains(refusal), "{text}: {given}");
    }
}

#[test]
fn json_of_the_wrong_shape_is_an_error_even_after_a_refusal() {
    for text in
        ["1", "[]", r#"{"N":1}"#, r#"{"B":"a"}"#, r#"{"BS":["!!!!"]}"#, r#"{"L":[{},{"S":1}]}"#]
    {
        assert!(read(text).is_err(), "{text}");
    }
}

#[test]
fn nesting_stops_at_32_levels_however_deep_the_text_goes() {
    let nested =
        |maps: usize| format!(r#"{}{{"S":""}}{}"#, r#"{"M":{"a":"#.repeat(maps), "}}".repeat(maps));
    assert_eq!(read(&nested(MAX_DEPTH - 1)).unwrap().unwrap().depth(), MAX_DEPTH);
    for maps in [MAX_DEPTH, 100_000] {
        assert_eq!(read(&nested(maps)).unwrap(), Err(Invalid::too_deep()));
    }
}

#[test]
fn a_collection_too_long_for_any_item_is_refused_without_being_built() {
    let members = r#""1","#.repeat(sextant_item::MAX_ITEM_BYTES + 1);
    let refusal = read(&format!(r#"{{"NS":[{members}"never parsed"]}}"#)).unwrap();
    assert_eq!(refusal, Err(Invalid::too_large()));
}
