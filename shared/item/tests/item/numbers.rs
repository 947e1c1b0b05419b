use std::cmp::Ordering;

use fastrand::Rng;
use sextant_item::Number;

use crate::generate;

#[test]
fn numbers_print_in_plain_canonical_form() {
    let cases = [
        ("-0.000", "0"),
        ("0e999999999999999999999", "0"),
        ("+007.50", "7.5"),
        (".5", "0.5"),
        ("5.", "5"),
        ("1E3", "1000"),
        ("-12.5e-3", "-0.0125"),
        ("1e-130", &format!("0.{}1", "0".repeat(129))),
        (&format!("{}e88", "9".repeat(38)), &("9".repeat(38) + &"0".repeat(88))),
        (&format!("1{}e-100000", "0".repeat(100_000)), "1"),
    ];
    for (given, printed) in cases {
        assert_eq!(given.parse::<Number>().unwrap().to_string(), printed);
    }
}

#[test]
fn what_is_no_number_or_out_of_range_is_refused() {
    let (long, malformed) =
        ("1".repeat(39), ["", "-", ".", "e1", "1e", "1e+", " 1", "1 ", "1.2.3", "NaN", "0x1", "١"]);
    let cases = [
        ("1e126", "Number overflow."),
        ("-1e99999999999999999999999", "Number overflow."),
        (&"1".repeat(100_000), "Number overflow."),
        ("1e-131", "Number underflow."),
        (&long, "Attempting to store more than 38 significant digits"),
    ];
    let malformed =
        malformed.map(|text| (text, "The parameter cannot be converted to a numeric value"));
    for (given, refusal) in cases.into_iter().chain(malformed) {
        assert!(given.parse::<Number>().unwrap_err().0.starts_with(refusal), "{given}");
    }
}

#[test]
fn size_counts_pairs_of_digits_from_the_decimal_point() {
    for (given, size) in
        [("0", 1), ("12", 2), ("123", 3), ("1.2", 3), ("1200", 2), ("-1", 3), ("0.001", 2)]
    {
        assert_eq!(given.parse::<Number>().unwrap().size(), size, "{given}");
    }
}

#[test]
fn the_whole_part_is_there_when_it_fits() {
    let cases = [
        ("1.9", Some(1)),
        ("-1.9", Some(-1)),
        ("1e-100", Some(0)),
        ("17e8", Some(1_700_000_000)),
        ("1e19", None),
        ("1e100", None),
    ];
    for (given, whole) in cases {
        assert_eq!(given.parse::<Number>().unwrap().to_i64(), whole, "{given}");
    }
    assert_eq!(Number::from(i64::MIN).to_i64(), Some(i64::MIN));
}

/// The sum by long addition, as text with 170 digits after the point.
fn long_sum(left: &Number, right: &Number) -> String {
    let columns = |number: &Number| -> Vec<i32> {
        let text = number.to_string().replace('-', "");
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let sign = if number.is_negative() { -1 } else { 1 };
        format!("{whole:0>130}{fraction:0<170}")
            .bytes()
            .map(|digit| sign * i32::from(digit - b'0'))
            .collect()
    };
    let mut sum: Vec<i32> =
        columns(left).iter().zip(columns(right)).map(|(left, right)| left + right).collect();
    let sign = sum.iter().find(|&&column| column != 0).map_or(1, |column| column.signum());
    let mut carry = 0;
    for column in sum.iter_mut().rev() {
        let total = *column * sign + carry;
        (*column, carry) = (total.rem_euclid(10), total.div_euclid(10));
    }
    let digits: String = sum.iter().map(|&digit| char::from(b'0' + digit as u8)).collect();
    format!("{}{digits}e-170", if sign < 0 { "-" } else { "" })
}

#[test]
fn arithmetic_and_order_agree_with_long_addition() {
    let (mut rng, mut exact, mut refused) = (Rng::with_seed(1), 0, 0);
    for _ in 0..5000 {
        let (left, right) = (generate::number(&mut rng), generate::number(&mut rng));
        let sum = left.checked_add(&right).ok();
        assert_eq!(sum, long_sum(&left, &right).parse().ok(), "{left} + {right}");
        *(if sum.is_some() { &mut exact } else { &mut refused }) += 1;

        let difference = long_sum(&left, &right.negated());
        assert_eq!(left.checked_sub(&right).ok(), difference.parse().ok(), "{left} - {right}");
        let order = match difference.starts_with('-') {
            true => Ordering::Less,
            false if left == right => Ordering::Equal,
            false => Ordering::Greater,
        };
        assert_eq!(left.cmp(&right), order, "{left} against {right}");
    }
    assert!(exact > 500 && refused > 500, "{exact} exact, {refused} refused");
}
