//! What can be known to be wrong with a test before any item is read. A value of the wrong type is
//! an error when the request gives it, though it only fails the test when an item holds it.

use std::cmp::Ordering;

use sextant_item::{Invalid, Value, ValueType, excerpt, json};

use crate::{Constants, Operand, Test};

pub const MAX_IN_OPERANDS: usize = 100;

impl Test {
    pub fn check(&self, constants: &Constants) -> Result<(), Invalid> {
        let typed = |operator, operands: &[&Operand], allowed| {
            operands.iter().try_for_each(|operand| operand.check(constants, operator, allowed))
        };
        match self {
            Test::Compare(left, comparator, right) if comparator.needs_order() => {
                typed(comparator.symbol(), &[left, right], ValueType::is_ordered)
            }
            Test::Between(subject, low, high) => {
                typed("BETWEEN", &[subject, low, high], ValueType::is_ordered)?;
                let bounds = low.value(constants).zip(high.value(constants));
                bounds.map_or(Ok(()), |(low, high)| check_bounds(low, high))
            }
            Test::In(_, choices) if choices.len() > MAX_IN_OPERANDS => Err(Invalid(format!(
                "The IN operator is provided with too many operands; number of operands: {}",
                choices.len()
            ))),
            Test::BeginsWith(subject, prefix) => typed("begins_with", &[subject, prefix], |kind| {
                matches!(kind, ValueType::S | ValueType::B)
            }),
            Test::HasType(_, name) => match name.value(constants) {
                Some(Value::S(name)) if ValueType::named(name).is_some() => Ok(()),
                Some(Value::S(name)) => Err(Invalid(format!(
                    "Invalid attribute type name found; type: {}, valid types: \
                     {{ B,NULL,SS,BOOL,L,BS,N,NS,S,M }}",
                    excerpt(name)
                ))),
                Some(other) => Err(wrong_type("attribute_type", other.kind().name())),
                None => Err(wrong_type("attribute_type", "{NS,SS,L,BS,N,M,B,BOOL,NULL,S}")),
            },
            _ => Ok(()),
        }
    }
}

impl Operand {
    pub fn value<'a>(&self, constants: &'a Constants) -> Option<&'a Value> {
        if let Operand::Constant(constant) = self { constants.get(*constant) } else { None }
    }

    /// The function `size` of this operand.
    pub fn size(self, constants: &mut Constants) -> Result<Operand, Invalid> {
        if let Operand::Path(path) = self {
            return Ok(Operand::Size(path));
        }
        match self.value(constants).and_then(Operand::size_of) {
            Some(size) => Ok(Operand::Constant(constants.add(size))),
            None => Err(wrong_type(
                "size",
                self.value(constants).map_or(ValueType::N, Value::kind).name(),
            )),
        }
    }

    fn check(
        &self,
        constants: &Constants,
        operator: &str,
        allowed: fn(ValueType) -> bool,
    ) -> Result<(), Invalid> {
        let kind = match self {
            Operand::Size(_) => Some(ValueType::N),
            _ => self.value(constants).map(Value::kind),
        };
        kind.filter(|&kind| !allowed(kind))
            .map_or(Ok(()), |kind| Err(wrong_type(operator, kind.name())))
    }
}

pub(crate) fn wrong_type(operator: &str, kind: &str) -> Invalid {
    Invalid(format!(
        "Incorrect operand type for operator or function; operator or function: {operator}, \
         operand type: {kind}"
    ))
}

fn check_bounds(low: &Value, high: &Value) -> Result<(), Invalid> {
    let need = match low.compare(high) {
        None => "same data type for lower and upper bounds",
        Some(Ordering::Greater) => "upper bound to be greater than or equal to lower bound",
        Some(_) => return Ok(()),
    };
    let (low, high) = (describe(low), describe(high));
    Err(Invalid(format!(
        "The BETWEEN operator requires {need}; lower bound operand: {low}, upper bound operand: \
         {high}"
    )))
}

/// A value as DynamoDB shows it in an error: `AttributeValue: {N:7}`.
pub fn describe(value: &Value) -> String {
    if let Value::S(text) = value {
        return format!("AttributeValue: {{S:{}}}", excerpt(text));
    }
    let mut written = Vec::new();
    json::write_value(&mut written, value);
    format!("AttributeValue: {}", excerpt(&String::from_utf8_lossy(&written).replace('"', "")))
}
