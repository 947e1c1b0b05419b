//! What every kind of statement is made of: names, paths, literals and parameters.

use std::borrow::Cow;

use sextant_expression::{Path, Segment};
use sextant_item::{Invalid, Item, MAX_DEPTH, Value};

use super::token::{Kind, Token, malformed, tokens};

pub(super) type Parsed<T> = Result<T, Invalid>;

/// How deep parentheses, `NOT` and functions may nest. It bounds the parser's recursion.
const MAX_NESTING: usize = 64;

/// Words that are names only in double quotes.
const KEYWORDS: [&str; 24] = [
    "AND",
    "AS",
    "BETWEEN",
    "BY",
    "DELETE",
    "FALSE",
    "FROM",
    "IN",
    "INSERT",
    "INTO",
    "IS",
    "LIKE",
    "LIMIT",
    "MISSING",
    "NOT",
    "NULL",
    "OR",
    "ORDER",
    "REMOVE",
    "RETURNING",
    "SELECT",
    "SET",
    "TRUE",
    "WHERE",
];

pub(super) struct Parser<'a> {
    statement: &'a str,
    tokens: Vec<Token<'a>>,
    position: usize,
    parameters: std::vec::IntoIter<Value>,
    nesting: usize,
}

fn parameter_count() -> Invalid {
    Invalid::new("Number of parameters in request and statement don't match.")
}

impl<'a> Parser<'a> {
    pub fn new(statement: &'a str, parameters: Vec<Value>) -> Parsed<Parser<'a>> {
        let (tokens, parameters) = (tokens(statement)?, parameters.into_iter());
        Ok(Parser { statement, tokens, position: 0, parameters, nesting: 0 })
    }

    /// Checks that the whole statement and every parameter were used.
    pub fn finish(mut self) -> Parsed<()> {
        self.accept(";");
        if self.peek(0).kind != Kind::End {
            return Err(malformed("Unexpected token after expression"));
        }
        self.parameters.next().map_or(Ok(()), |_| Err(parameter_count()))
    }

    pub fn peek(&self, ahead: usize) -> &Token<'a> {
        &self.tokens[(self.position + ahead).min(self.tokens.len() - 1)]
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek(0).clone();
        self.position += 1;
        token
    }

    /// Whether a keyword or a symbol comes next. A quoted text is neither, for it has its quotes.
    pub fn at(&self, text: &str) -> bool {
        self.peek(0).text.eq_ignore_ascii_case(text)
    }

    pub fn accept(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.accept(text) {
            return Ok(());
        }
        Err(match self.peek(0).text {
            "" => malformed(format_args!("Expected '{text}'")),
            found => malformed(format_args!("Expected '{text}' but got '{found}'")),
        })
    }

    pub fn at_call(&self) -> bool {
        self.peek(0).kind == Kind::Word && self.peek(1).text == "("
    }

    /// Takes the name and the opening parenthesis of a call of this function.
    pub fn accept_call(&mut self, function: &str) -> bool {
        self.at_call() && self.accept(function) && self.accept("(")
    }

    /// A refusal that points at a token as DynamoDB does: by line, column and length.
    pub fn refuse(&self, reason: &str, token: &Token<'_>) -> Invalid {
        let before = self.statement[..token.start].split('\n');
        let (line, column) =
            before.fold((0, 0), |(lines, _), line| (lines + 1, line.chars().count() + 1));
        Invalid(format!("{reason} at {line}:{column}:{}", token.text.chars().count()))
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.nesting == MAX_NESTING {
            return Err(malformed(format_args!("Expressions can nest only {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        let parsed = inner(self);
        self.nesting -= 1;
        parsed
    }

    pub fn separated<T>(
        &mut self,
        separator: &str,
        mut one: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.accept(separator) {
            all.push(one(self)?);
        }
        Ok(all)
    }

    /// Any number of things with commas between them, and then `close`.
    pub fn until<T>(
        &mut self,
        close: &str,
        one: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let all = if self.at(close) { Vec::new() } else { self.separated(",", one)? };
        self.expect(close).map(|()| all)
    }

    pub fn at_name(&self) -> bool {
        match self.peek(0).kind {
            Kind::Word => !KEYWORDS.iter().any(|keyword| self.at(keyword)),
            Kind::Quoted(_) => true,
            _ => false,
        }
    }

    pub fn name(&mut self) -> Parsed<String> {
        if !self.at_name() {
            return Err(self.unexpected());
        }
        self.word()
    }

    /// A name where even a keyword can be nothing else.
    fn word(&mut self) -> Parsed<String> {
        match self.advance() {
            Token { kind: Kind::Quoted(name), .. } => {
                Item::check_name(&name).map(|()| name.into_owned())
            }
            Token { kind: Kind::Word, text, .. } => Ok(text.to_owned()),
            _ => Err(malformed("Invalid path dot component")),
        }
    }

    fn unexpected(&self) -> Invalid {
        let is_word = self.peek(0).kind == Kind::Word;
        malformed(if is_word { "Unexpected keyword" } else { "Unexpected term" })
    }

    pub fn path(&mut self) -> Parsed<Path> {
        if self.at_name() && self.at_call() {
            let function = self.peek(0);
            return Err(self.refuse(&format!("Unrecognized function: {}", function.text), function));
        }
        let mut path = Path::new(self.name()?);
        while self.at(".") || self.at("[") {
            if path.levels() == MAX_DEPTH {
                return Err(Invalid::new("The document path has too many nesting levels"));
            }
            let segment = if self.advance().text == "." {
                Segment::Name(self.word()?)
            } else {
                self.subscript()?
            };
            path.rest.push(segment);
        }
        Ok(path)
    }

    fn subscript(&mut self) -> Parsed<Segment> {
        let token = self.peek(0).clone();
        let segment = match self.value(MAX_DEPTH)? {
            Value::S(name) => Item::check_name(&name).map(|()| Segment::Name(name))?,
            Value::N(index) if let Ok(index) = index.to_string().parse() => Segment::Index(index),
            _ => return Err(self.refuse("List index is not within the allowable range", &token)),
        };
        self.expect("]").map(|()| segment)
    }

    /// A literal or a parameter with at most so many levels.
    pub fn value(&mut self, levels: usize) -> Parsed<Value> {
        let inner = levels.checked_sub(1).ok_or_else(Invalid::too_deep)?;
        if self.accept("?") {
            let value = self.parameters.next().ok_or_else(parameter_count)?;
            return if value.depth() <= levels { Ok(value) } else { Err(Invalid::too_deep()) };
        }
        if self.accept("[") {
            return self.until("]", |parser| parser.value(inner)).map(Value::L);
        }
        if self.accept("{") {
            return Ok(Value::M(self.until("}", |parser| parser.attribute(inner))?.into()));
        }
        if self.accept("<<") {
            return set(self.until(">>", |parser| parser.nested(|parser| parser.value(1)))?);
        }
        for (word, value) in
            [("TRUE", Value::Bool(true)), ("FALSE", Value::Bool(false)), ("NULL", Value::Null)]
        {
            if self.accept(word) {
                return Ok(value);
            }
        }
        let sign = (self.at("-") || self.at("+")).then(|| self.advance().text);
        let value = match (&self.peek(0).kind, sign) {
            (Kind::Number, Some("-")) => {
                Value::N(self.peek(0).text.parse::<sextant_item::Number>()?.negated())
            }
            (Kind::Number, _) => Value::N(self.peek(0).text.parse()?),
            (Kind::String(text), None) => Value::S(Cow::to_string(text)),
            _ => return Err(self.unexpected()),
        };
        self.position += 1;
        Ok(value)
    }

    fn attribute(&mut self, levels: usize) -> Parsed<(String, Value)> {
        let token = self.peek(0).clone();
        let is_string = self.at("?") || matches!(token.kind, Kind::String(_));
        let Some(Value::S(name)) = is_string.then(|| self.value(1)).transpose()? else {
            return Err(self
                .refuse("An attribute name in a tuple must be a string in single quotes", &token));
        };
        Item::check_name(&name)?;
        self.expect(":")?;
        Ok((name, self.value(levels)?))
    }
}

fn set(members: Vec<Value>) -> Parsed<Value> {
    let (count, mut strings, mut numbers, mut binaries) =
        (members.len(), Vec::new(), Vec::new(), Vec::new());
    for member in members {
        match member {
            Value::S(text) => strings.push(text),
            Value::N(number) => numbers.push(number),
            Value::B(bytes) => binaries.push(bytes),
            _ => {}
        }
    }
    match count {
        0 => Err(Invalid::new("Empty bags are not supported")),
        _ if count == strings.len() => Value::string_set(strings),
        _ if count == numbers.len() => Value::number_set(numbers),
        _ if count == binaries.len() => Value::binary_set(binaries),
        _ => Err(Invalid::new(
            "Unsupported data type in Bag. DynamoDB only supports either numbers or strings in bags",
        )),
    }
}
