//! The rules about a request's expressions as a group, and about the legacy parameters beside them.

use sextant_expression::{Placeholders, Projection};
use sextant_item::json::JsonValue;
use sextant_item::{Invalid, Value};

use super::input::{List, Map};
use crate::legacy;

const MAX_PLACEHOLDER_BYTES: usize = 2 << 20;

/// The names of some parameters, each with whether the request has it.
pub type Given<'a> = &'a [(&'static str, bool)];

fn names(parameters: Given<'_>) -> Vec<&'static str> {
    parameters.iter().filter(|parameter| parameter.1).map(|parameter| parameter.0).collect()
}

fn any(parameters: Given<'_>) -> bool {
    parameters.iter().any(|&(_, given)| given)
}

pub fn refuse_mixture(legacy: Given<'_>, expressions: Given<'_>) -> Result<(), Invalid> {
    if !any(legacy) || !any(expressions) {
        return Ok(());
    }
    Err(Invalid(format!(
        "Can not use both expression and non-expression parameters in the same request: \
         Non-expression parameters: {{{}}} Expression parameters: {{{}}}",
        names(legacy).join(", "),
        names(expressions).join(", ")
    )))
}

/// Refuses placeholders unless the request has `any` expression. `absent` then ends the complaint
/// about its values.
pub fn placeholders(
    names: Option<Map<String>>,
    values: Option<Map<JsonValue>>,
    any: bool,
    absent: &str,
) -> Result<Placeholders, Invalid> {
    const UNUSABLE: &str = "can only be specified when using expressions";
    if names.is_some() && !any {
        return Err(Invalid(format!("ExpressionAttributeNames {UNUSABLE}")));
    }
    if values.is_some() && !any {
        return Err(Invalid(format!("ExpressionAttributeValues {UNUSABLE}{absent}")));
    }
    let name_bytes = names.iter().flat_map(|names| names.0.values()).map(String::len);
    let value_bytes = values
        .iter()
        .flat_map(|values| values.0.values())
        .map(|value| value.0.as_ref().map_or(0, Value::size));
    if name_bytes.chain(value_bytes).sum::<usize>() > MAX_PLACEHOLDER_BYTES {
        return Err(Invalid::parameter(
            "The combined size of ExpressionAttributeNames and ExpressionAttributeValues exceeds 2 MB",
        ));
    }
    Placeholders::new(names.map(|names| names.0), values.map(|values| values.0))
}

/// Whichever of the two parameters the request has.
pub fn projection(
    expression: Option<&str>,
    attributes_to_get: Option<List<String>>,
    placeholders: &mut Placeholders,
) -> Result<Option<Projection>, Invalid> {
    match expression {
        Some(text) => Projection::parse(text, placeholders).map(Some),
        None => attributes_to_get.map(|List(names)| legacy::attributes_to_get(names)).transpose(),
    }
}

/// The projection of a Get, which has no other expression.
pub fn sole_projection(
    expression: Option<&str>,
    attributes_to_get: Option<List<String>>,
    names: Option<Map<String>>,
) -> Result<Option<Projection>, Invalid> {
    refuse_mixture(
        &[("AttributesToGet", attributes_to_get.is_some())],
        &[("ProjectionExpression", expression.is_some())],
    )?;
    let mut placeholders = placeholders(names, None, expression.is_some(), "")?;
    let projection = projection(expression, attributes_to_get, &mut placeholders)?;
    placeholders.check_all_used().map(|()| projection)
}
