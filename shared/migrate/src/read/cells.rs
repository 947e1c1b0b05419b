//! The value in a CSV cell. Its type is always given, and never guessed from how it looks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sextant_item::{Value, ValueType};

use crate::flags::{CsvFlags, Decimal};
use crate::progress::quoted;

pub struct Notation {
    trim: bool,
    decimal: Option<Decimal>,
    /// Spreadsheets put semicolons between cells where a point groups thousands.
    point_is_doubtful: bool,
}

impl Notation {
    pub fn new(flags: &CsvFlags, delimiter: u8) -> Notation {
        let point_is_doubtful = flags.decimal.is_none() && delimiter == b';';
        Notation { trim: flags.trim, decimal: flags.decimal, point_is_doubtful }
    }

    pub fn value(&self, cell: &str, kind: ValueType) -> Result<Option<Value>, String> {
        let cell = if self.trim || kind != ValueType::S { cell.trim() } else { cell };
        let not = |what: &str| format!("{} is not {what}", quoted(cell));
        Ok(Some(match kind {
            _ if cell.is_empty() => return Ok(None),
            ValueType::N => self.number(cell)?,
            ValueType::B => Value::B(BASE64_STANDARD.decode(cell).map_err(|_| not("base64"))?),
            ValueType::Bool => {
                Value::Bool(cell.to_lowercase().parse().map_err(|_| not("true or false"))?)
            }
            _ => Value::S(cell.to_owned()),
        }))
    }

    fn number(&self, cell: &str) -> Result<Value, String> {
        let refuse = |why: &str| Err(format!("{} {why}", quoted(cell)));
        let has_commas = self.decimal == Some(Decimal::Comma);
        if has_commas && cell.contains('.') {
            return refuse("has a point, but --decimal is comma: remove thousands separators");
        }
        if !has_commas && cell.contains(',') {
            return refuse("has a comma: add --decimal comma, or remove thousands separators");
        }
        if self.point_is_doubtful && may_be_grouped(cell) {
            return refuse(
                "may mean thousands, in a file with semicolons: if not, add --decimal point",
            );
        }
        match cell.replace(',', ".").parse() {
            Ok(number) => Ok(Value::N(number)),
            Err(invalid) if cell.replace(',', ".").parse::<f64>().is_ok() => {
                refuse(&format!("is not a number that DynamoDB can hold: {invalid}"))
            }
            Err(_) => refuse("is not a number"),
        }
    }
}

fn may_be_grouped(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+']).split_once('.').is_some_and(|(before, after)| {
        (1..=3).contains(&before.len())
            && !before.starts_with('0')
            && after.len() == 3
            && after.bytes().all(|byte| byte.is_ascii_digit())
    })
}
