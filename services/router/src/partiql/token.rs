//! Cuts a statement into tokens. Keywords are plain words here, in any letter case.

use std::borrow::Cow;

use sextant_item::Invalid;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind<'a> {
    Word,
    /// `"a name"`
    Quoted(Cow<'a, str>),
    /// `'a string'`
    String(Cow<'a, str>),
    Number,
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind<'a>,
    /// As it is written, with any quotes.
    pub text: &'a str,
    pub start: usize,
}

const SYMBOLS: [&str; 23] = [
    "<<", ">>", "<=", ">=", "<>", "!=", "<", ">", "=", "(", ")", "[", "]", "{", "}", ",", ":", ";",
    ".", "*", "+", "-", "?",
];

pub(super) fn malformed(reason: impl std::fmt::Display) -> Invalid {
    Invalid(format!("Statement wasn't well formed, can't be processed: {reason}"))
}

/// The last token is always `End`.
pub(super) fn tokens(statement: &str) -> Result<Vec<Token<'_>>, Invalid> {
    let (mut tokens, mut rest) = (Vec::new(), statement);
    loop {
        rest = skip_blank(rest)?;
        let start = statement.len() - rest.len();
        let (kind, length) = match rest.as_bytes() {
            [] => {
                tokens.push(Token { kind: Kind::End, text: "", start });
                return Ok(tokens);
            }
            [b'\'', ..] => quoted(rest, "''").map(|(text, length)| (Kind::String(text), length))?,
            [b'"', ..] => {
                quoted(rest, "\"\"").map(|(name, length)| (Kind::Quoted(name), length))?
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number_length(rest)),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => {
                let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
                (Kind::Word, rest.bytes().take_while(in_word).count())
            }
            _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
                Some(symbol) => (Kind::Symbol, symbol.len()),
                None => {
                    let character = &rest[..rest.ceil_char_boundary(1)];
                    return Err(malformed(format_args!("Invalid character '{character}'")));
                }
            },
        };
        let text;
        (text, rest) = rest.split_at(length);
        tokens.push(Token { kind, text, start });
    }
}

/// Skips white space, comments, and the byte order mark of a statement that was read from a file.
fn skip_blank(mut text: &str) -> Result<&str, Invalid> {
    loop {
        text = text.trim_start_matches(|blank: char| blank.is_whitespace() || blank == '\u{feff}');
        if text.starts_with("--") {
            text = text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
        } else if let Some(comment) = text.strip_prefix("/*") {
            text = comment.split_once("*/").ok_or_else(|| malformed("Unterminated comment"))?.1;
        } else {
            return Ok(text);
        }
    }
}

/// The content and the whole length of a quoted text, in which a `doubled` quote stands for one.
fn quoted<'a>(text: &'a str, doubled: &str) -> Result<(Cow<'a, str>, usize), Invalid> {
    let (quote, mut end) = (&doubled[..1], 1);
    loop {
        end += text[end..].find(quote).ok_or_else(|| malformed("Unterminated string literal"))?;
        if !text[end..].starts_with(doubled) {
            let content = &text[1..end];
            let content = if content.contains(quote) {
                content.replace(doubled, quote).into()
            } else {
                content.into()
            };
            return Ok((content, end + 1));
        }
        end += 2;
    }
}

/// Takes all that could belong to a number. Whether it is one is decided when it is parsed.
fn number_length(text: &str) -> usize {
    let mut previous = b'0';
    let belongs = |&byte: &u8| {
        let after_exponent = std::mem::replace(&mut previous, byte).eq_ignore_ascii_case(&b'e');
        byte.is_ascii_digit() || b".eE".contains(&byte) || (after_exponent && b"+-".contains(&byte))
    };
    text.bytes().take_while(belongs).count()
}
