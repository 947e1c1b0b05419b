//! The grammar of the keys file.
//!
//! Nothing is guessed. A misspelt `tables` that was passed over would open every table.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

use super::toml_file::{FileError, TomlFile};
use crate::access::Access;

/// It has no `Debug`, so that it cannot be logged.
pub struct KeyEntry {
    pub id: String,
    pub secret: String,
    pub access: Access,
    pub tables: Option<Vec<String>>,
    /// The bytes of the file from its `[[key]]` to the end of its last value.
    pub span: Range<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    key: Vec<Spanned<WrittenKey>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenKey {
    id: Spanned<String>,
    /// Any type is taken here, since serde's complaint about a wrong one would quote the value.
    secret: Spanned<toml::Value>,
    access: Spanned<String>,
    tables: Option<Spanned<Vec<Spanned<String>>>>,
}

pub fn parse_keys(file: &TomlFile) -> Result<Vec<KeyEntry>, FileError> {
    let mut entries: Vec<KeyEntry> = Vec::new();
    for written in file.parse::<Written>()?.key {
        let id = &written.get_ref().id;
        if entries.iter().any(|entry| entry.id == *id.get_ref()) {
            return Err(file.error(Some(id.span()), format!("the id {:?} is taken", id.get_ref())));
        }
        entries.push(check(written).map_err(|(span, cause)| file.error(Some(span), cause))?);
    }
    if entries.is_empty() {
        return Err(file.error(None, "has no [[key]], so nobody could use the server"));
    }
    Ok(entries)
}

fn check(written: Spanned<WrittenKey>) -> Result<KeyEntry, (Range<usize>, &'static str)> {
    let start = written.span().start;
    let WrittenKey { id, secret, access, tables } = written.into_inner();
    let tables_end = tables.as_ref().map_or(0, |tables| tables.span().end);
    let end = id.span().end.max(secret.span().end).max(access.span().end).max(tables_end);

    if !is_made_of(id.get_ref(), "-_.@+") {
        return Err((id.span(), "an id is made of letters, digits and - _ . @ +"));
    }
    let Some(text) = secret.get_ref().as_str().filter(|text| !text.is_empty()) else {
        return Err((secret.span(), "a secret is text in quotes, and is not empty"));
    };
    let level = match access.get_ref().to_ascii_lowercase().as_str() {
        "read" => Access::Read,
        "write" => Access::Write,
        "admin" => Access::Admin,
        _ => return Err((access.span(), r#"access is "read", "write" or "admin""#)),
    };
    let tables = tables.map(Spanned::into_inner);
    if let Some(odd) = tables.iter().flatten().find(|name| !is_made_of(name.get_ref(), "-_.*")) {
        return Err((odd.span(), "a table pattern is made of letters, digits and - _ . *"));
    }
    Ok(KeyEntry {
        id: id.into_inner(),
        secret: text.into(),
        access: level,
        tables: tables.map(|patterns| patterns.into_iter().map(Spanned::into_inner).collect()),
        span: start..end,
    })
}

fn is_made_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}
