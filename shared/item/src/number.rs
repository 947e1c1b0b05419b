//! Exact decimal numbers of up to 38 digits, between 1E-130 and 1E+126 in magnitude.
//!
//! 38 digits fit 128 bits with room for one addition, so nothing here allocates or rounds. A sum
//! that would need a 39th digit is an error, as it is in DynamoDB.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::{Invalid, excerpt};

const MAX_DIGITS: u32 = 38;
/// The powers of ten that the leading digit may have.
pub(crate) const MIN_POWER: i64 = -130;
const MAX_POWER: i64 = 125;

/// `coefficient × 10^exponent`. The coefficient never ends in a zero and zero has no sign, so equal
/// numbers have equal fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Number {
    /// The high and low halves. A `u128` would widen every `Value` by its alignment.
    coefficient: [u64; 2],
    exponent: i16,
    negative: bool,
}

impl Number {
    pub const ZERO: Number = Number { coefficient: [0, 0], exponent: 0, negative: false };

    pub(crate) fn new(
        negative: bool,
        mut coefficient: u128,
        mut exponent: i64,
    ) -> Result<Number, Invalid> {
        if coefficient == 0 {
            return Ok(Number::ZERO);
        }
        while let (rest, 0) = split_last_digit(coefficient) {
            coefficient = rest;
            exponent += 1;
        }
        check_shape(i64::from(coefficient.ilog10()) + 1, exponent)?;
        let coefficient = [(coefficient >> 64) as u64, coefficient as u64];
        Ok(Number { coefficient, exponent: exponent as i16, negative })
    }

    pub(crate) fn coefficient(&self) -> u128 {
        u128::from(self.coefficient[0]) << 64 | u128::from(self.coefficient[1])
    }

    pub(crate) fn exponent(&self) -> i64 {
        self.exponent.into()
    }

    pub fn is_negative(&self) -> bool {
        self.negative
    }

    pub fn is_zero(&self) -> bool {
        self.coefficient == [0, 0]
    }

    /// The power of ten of the leading digit.
    pub(crate) fn power(&self) -> i64 {
        self.exponent() + i64::from(self.coefficient().checked_ilog10().unwrap_or(0))
    }

    /// The significant digits in ASCII. Zero has none.
    pub(crate) fn digits<'a>(&self, buffer: &'a mut [u8; 38]) -> &'a [u8] {
        let (mut rest, mut start) = (self.coefficient(), buffer.len());
        while rest != 0 {
            let digit;
            (rest, digit) = split_last_digit(rest);
            start -= 1;
            buffer[start] = b'0' + digit;
        }
        &buffer[start..]
    }

    /// What it adds to an item's size: a byte for each pair of digits counted from the decimal
    /// point, one for the exponent and one for a minus sign.
    pub fn size(&self) -> usize {
        if self.is_zero() {
            return 1;
        }
        let pairs = self.power().div_euclid(2) - self.exponent().div_euclid(2) + 1;
        (pairs as usize + 1 + usize::from(self.negative)).min(21)
    }

    pub fn negated(&self) -> Number {
        Number { negative: !self.negative && !self.is_zero(), ..*self }
    }

    pub fn checked_add(&self, other: &Number) -> Result<Number, Invalid> {
        if self.is_zero() || other.is_zero() {
            return Ok(if self.is_zero() { *other } else { *self });
        }
        let (coarse, fine) =
            if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        // When the exponents differ the sum keeps the last digit of `fine`, so whatever overflows
        // 128 bits here has more than 38 significant digits.
        let scaled = coarse.scaled_to(fine.exponent).ok_or_else(overflow)?;
        let (negative, coefficient) = if coarse.negative == fine.negative {
            (fine.negative, scaled.checked_add(fine.coefficient()).ok_or_else(overflow)?)
        } else {
            let larger = if scaled >= fine.coefficient() { coarse } else { fine };
            (larger.negative, scaled.abs_diff(fine.coefficient()))
        };
        // DynamoDB calls a sum with too many digits an overflow too.
        let sum = Number::new(negative, coefficient, fine.exponent());
        sum.map_err(|invalid| if invalid == too_precise() { overflow() } else { invalid })
    }

    pub fn checked_sub(&self, other: &Number) -> Result<Number, Invalid> {
        self.checked_add(&other.negated())
    }

    /// The whole part, rounded towards zero, if it fits.
    pub fn to_i64(&self) -> Option<i64> {
        let whole = if self.exponent >= 0 {
            self.scaled_to(0)?
        } else {
            let divisor = 10u128.checked_pow(self.exponent.unsigned_abs().into());
            divisor.map_or(0, |divisor| self.coefficient() / divisor)
        };
        let whole = i128::try_from(whole).ok()?;
        i64::try_from(if self.negative { -whole } else { whole }).ok()
    }

    /// The coefficient that goes with an exponent no larger than this number's.
    fn scaled_to(&self, exponent: i16) -> Option<u128> {
        10u128.checked_pow((self.exponent - exponent) as u32)?.checked_mul(self.coefficient())
    }

    /// Hands over the text in pieces. DynamoDB never prints an exponent.
    pub(crate) fn print(&self, mut put: impl FnMut(&[u8])) {
        const ZEROS: [u8; 130] = [b'0'; 130];
        let mut buffer = [0; 38];
        let digits = self.digits(&mut buffer);
        let whole_digits = digits.len() as i64 + self.exponent();
        if self.negative {
            put(b"-");
        }
        if digits.is_empty() {
            put(b"0");
        } else if self.exponent >= 0 {
            put(digits);
            put(&ZEROS[..self.exponent as usize]);
        } else if whole_digits > 0 {
            let (whole, fraction) = digits.split_at(whole_digits as usize);
            put(whole);
            put(b".");
            put(fraction);
        } else {
            put(b"0.");
            put(&ZEROS[..-whole_digits as usize]);
            put(digits);
        }
    }
}

/// Division of 128 bits is a library call, which most numbers can do without.
fn split_last_digit(number: u128) -> (u128, u8) {
    match u64::try_from(number) {
        Ok(small) => ((small / 10).into(), (small % 10) as u8),
        Err(_) => (number / 10, (number % 10) as u8),
    }
}

fn check_shape(digits: i64, exponent: i64) -> Result<(), Invalid> {
    let power = exponent + digits - 1;
    if power > MAX_POWER {
        Err(overflow())
    } else if power < MIN_POWER {
        Err(Invalid::new(
            "Number underflow. Attempting to store a number with magnitude smaller than supported range",
        ))
    } else if digits > MAX_DIGITS.into() {
        Err(too_precise())
    } else {
        Ok(())
    }
}

fn overflow() -> Invalid {
    Invalid::new(
        "Number overflow. Attempting to store a number with magnitude larger than supported range",
    )
}

fn too_precise() -> Invalid {
    Invalid::new("Attempting to store more than 38 significant digits in a Number")
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Reads all that follows the digits. An absurd exponent is cut to one that is still absurd.
fn parse_exponent(text: &[u8]) -> Option<i64> {
    let [b'e' | b'E', signed @ ..] = text else {
        return text.is_empty().then_some(0);
    };
    let (negative, unsigned) = split_sign(signed);
    let (digits @ [_, ..], []) = split_digits(unsigned) else { return None };
    let size = digits
        .iter()
        .fold(0, |size: i64, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 48));
    Some(if negative { -size } else { size })
}

impl FromStr for Number {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Number, Invalid> {
        let (negative, unsigned) = split_sign(text.as_bytes());
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let length = whole.len() + fraction.len();
        let Some(exponent) = parse_exponent(rest).filter(|_| length > 0) else {
            let text = excerpt(text);
            return Err(Invalid(format!(
                "The parameter cannot be converted to a numeric value: {text}"
            )));
        };
        let digits = || whole.iter().chain(fraction).map(|digit| digit - b'0');
        let Some(leading) = digits().position(|digit| digit != 0) else {
            return Ok(Number::ZERO);
        };
        let trailing = digits().rev().take_while(|&digit| digit == 0).count();
        let significant = length - leading - trailing;
        let exponent = exponent - fraction.len() as i64 + trailing as i64;
        check_shape(significant as i64, exponent)?;
        let coefficient = digits()
            .skip(leading)
            .take(significant)
            .fold(0, |sum, digit| sum * 10 + u128::from(digit));
        Number::new(negative, coefficient, exponent)
    }
}

impl From<i64> for Number {
    fn from(number: i64) -> Number {
        Number::new(number < 0, number.unsigned_abs().into(), 0).expect("19 digits are in range")
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Number) -> Ordering {
        let sign = |number: &Number| (!number.negative, !number.is_zero());
        sign(self).cmp(&sign(other)).then_with(|| {
            // Only the one with the larger exponent is scaled, and if it overflows it is larger.
            let exponent = self.exponent.min(other.exponent);
            let magnitude = |number: &Number| number.scaled_to(exponent).unwrap_or(u128::MAX);
            let order = magnitude(self).cmp(&magnitude(other));
            if self.negative { order.reverse() } else { order }
        })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.print(|piece| text.extend(piece.iter().copied().map(char::from)));
        formatter.pad(&text)
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
