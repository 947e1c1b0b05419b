//! Seeded values that crowd the edges: long runs of nines, control bytes, shared prefixes.

use fastrand::Rng;
use sextant_item::{Item, Number, Value};

pub fn number(rng: &mut Rng) -> Number {
    let alphabet = [&b"0123456789"[..], b"9", b"01"][rng.usize(..3)];
    let length = [rng.i32(1..4), rng.i32(1..=38), 38][rng.usize(..3)];
    let digits: String =
        (0..length).map(|_| char::from(alphabet[rng.usize(..alphabet.len())])).collect();
    let power = [rng.i32(-2..3), rng.i32(-40..40), rng.i32(-92..126), 125, -92][rng.usize(..5)];
    format!("{}0.{digits}e{}", ["", "-"][rng.usize(..2)], power + 1).parse().unwrap()
}

pub fn text(rng: &mut Rng) -> String {
    let alphabet = ['\0', '\u{1}', '\u{2}', '\n', '\u{1f}', '"', '\\', 'a', 'é', '\u{ffff}', '😀'];
    (0..rng.usize(1..4)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

pub fn bytes(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(1..4)).map(|_| [0, 1, 2, 0xfe, 0xff][rng.usize(..5)]).collect()
}

fn value(rng: &mut Rng, levels: usize) -> Value {
    let count = rng.usize(1..4);
    match rng.usize(..if levels == 0 { 8 } else { 10 }) {
        0 => Value::S("x".repeat(rng.usize(..70)) + &text(rng) + &"y".repeat(rng.usize(..70))),
        1 => Value::N(number(rng)),
        2 => Value::B(bytes(rng)),
        3 => Value::Bool(rng.bool()),
        4 => Value::Null,
        5 => Value::Ss((0..count).map(|_| text(rng)).collect()),
        6 => Value::Ns((0..count).map(|_| number(rng)).collect()),
        7 => Value::Bs((0..count).map(|_| bytes(rng)).collect()),
        8 => Value::L((1..count).map(|_| value(rng, levels - 1)).collect()),
        _ => Value::M(item(rng, levels - 1)),
    }
}

pub fn item(rng: &mut Rng, levels: usize) -> Item {
    (0..rng.usize(..5)).map(|_| (text(rng), value(rng, levels))).collect()
}
