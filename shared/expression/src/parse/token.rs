//! Cuts an expression into tokens, one at a time. A character that begins no token is a token of
//! its own, so that the parser makes every syntax error.

use crate::Comparator;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// `#name`
    Name,
    /// `:value`
    Value,
    Digits,
    Comparator(Comparator),
    Symbol(char),
    And,
    Or,
    Not,
    Between,
    In,
    Set,
    Remove,
    Add,
    Delete,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

const KEYWORDS: [(&str, Kind); 9] = [
    ("AND", Kind::And),
    ("OR", Kind::Or),
    ("NOT", Kind::Not),
    ("BETWEEN", Kind::Between),
    ("IN", Kind::In),
    ("SET", Kind::Set),
    ("REMOVE", Kind::Remove),
    ("ADD", Kind::Add),
    ("DELETE", Kind::Delete),
];

pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The first token at or after `from`.
pub(super) fn next(text: &str, from: usize) -> Token {
    let rest = text[from..].trim_ascii_start();
    let run =
        |test: fn(u8) -> bool| 1 + rest.bytes().skip(1).take_while(|&byte| test(byte)).count();
    let (kind, length) = match rest.as_bytes() {
        [first, ..] if first.is_ascii_alphabetic() => {
            let word = &rest[..run(is_word_byte)];
            let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
            (keyword.map_or(Kind::Word, |&(_, kind)| kind), word.len())
        }
        [b'#', second, ..] if is_word_byte(*second) => (Kind::Name, run(is_word_byte)),
        [b':', second, ..] if is_word_byte(*second) => (Kind::Value, run(is_word_byte)),
        [b'0', ..] => (Kind::Digits, 1),
        [b'1'..=b'9', ..] => (Kind::Digits, run(|byte| byte.is_ascii_digit())),
        [b'<', b'>', ..] => (Kind::Comparator(Comparator::NotEqual), 2),
        [b'<', b'=', ..] => (Kind::Comparator(Comparator::LessOrEqual), 2),
        [b'>', b'=', ..] => (Kind::Comparator(Comparator::GreaterOrEqual), 2),
        [b'<', ..] => (Kind::Comparator(Comparator::Less), 1),
        [b'>', ..] => (Kind::Comparator(Comparator::Greater), 1),
        [b'=', ..] => (Kind::Comparator(Comparator::Equal), 1),
        _ => rest
            .chars()
            .next()
            .map_or((Kind::End, 0), |symbol| (Kind::Symbol(symbol), symbol.len_utf8())),
    };
    let start = text.len() - rest.len();
    Token { kind, start, end: start + length }
}
