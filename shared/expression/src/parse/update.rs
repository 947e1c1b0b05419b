//! The grammar of updates. Each of the four sections may stand once, in any order.
//!
//! ```text
//! SET path = operand [ + operand | - operand ], ...
//! REMOVE path, ...
//! ADD path :value, ...
//! DELETE path :value, ...
//! ```

use sextant_item::{Invalid, Value, ValueType};

use super::token::Kind;
use super::{Fault, Node, Parsed, Parser, parse};
use crate::operands::wrong_type;
use crate::{Change, Comparator, Constant, Path, Placeholders, Term, Update};

const SECTIONS: [(Kind, &str); 4] =
    [(Kind::Set, "SET"), (Kind::Remove, "REMOVE"), (Kind::Add, "ADD"), (Kind::Delete, "DELETE")];

impl Update {
    pub fn parse(text: &str, placeholders: &mut Placeholders) -> Result<Update, Invalid> {
        let (actions, constants) = parse("UpdateExpression", text, placeholders, Parser::update)?;
        Ok(Update { actions, constants, legacy: false })
    }
}

impl<'a> Parser<'a> {
    fn update(&mut self) -> Parsed<Vec<(Path, Change)>> {
        self.in_update = true;
        let (mut actions, mut seen) = (Vec::new(), [false; 4]);
        while let Some(section) = SECTIONS.iter().position(|&(kind, _)| self.accept(kind)) {
            let (kind, name) = SECTIONS[section];
            if std::mem::replace(&mut seen[section], true) {
                self.note(
                    Fault::Section,
                    format_args!(
                        "The \"{name}\" section can only be used once in an update expression;"
                    ),
                );
            }
            self.list(|parser| {
                let path = parser.path()?;
                let change = match kind {
                    Kind::Set => Change::Set(parser.assignment()?),
                    Kind::Remove => Change::Remove,
                    Kind::Add => Change::Add(
                        parser.amount(name, |kind| kind == ValueType::N || kind.is_set())?,
                    ),
                    _ => Change::Delete(parser.amount(name, ValueType::is_set)?),
                };
                actions.push((path, change));
                Ok(())
            })?;
        }
        if actions.is_empty() {
            return Err(self.syntax_error());
        }
        self.check_clash(actions.iter().map(|(path, _)| path));
        Ok(actions)
    }

    fn amount(&mut self, section: &str, allowed: fn(ValueType) -> bool) -> Parsed<Constant> {
        let constant = self.constant()?;
        let kind =
            match self.constants.get(constant).map(Value::kind).filter(|&kind| !allowed(kind)) {
                None => return Ok(constant),
                Some(ValueType::S) => "STRING",
                Some(ValueType::N) => "NUMBER",
                Some(ValueType::B) => "BINARY",
                Some(ValueType::Bool) => "BOOLEAN",
                Some(ValueType::L) => "LIST",
                Some(ValueType::M) => "MAP",
                Some(other) => other.name(),
            };
        self.note(
            Fault::OperandType,
            format_args!("Incorrect operand type for operator or function; operator: {section}, operand type: {kind}, typeSet: ALLOWED_FOR_ADD_OPERAND"),
        );
        Ok(constant)
    }

    fn assignment(&mut self) -> Parsed<Vec<Term>> {
        self.expect(Kind::Comparator(Comparator::Equal))?;
        let mut parentheses = self.open();
        let left = self.operand(0)?;
        parentheses -= self.close_some(parentheses);
        let mut terms = Vec::new();
        if let Kind::Symbol(sign @ ('+' | '-')) = self.token.kind {
            let operator = self.advance();
            self.count_operator();
            for node in [left, self.operand(0)?] {
                self.check_type(operator, &node, ValueType::N);
                self.emit(node, &mut terms);
            }
            terms.push(if sign == '+' { Term::Plus } else { Term::Minus });
        } else {
            self.emit(left, &mut terms);
        }
        self.close(parentheses)?;
        Ok(terms)
    }

    /// Refuses an operand whose type is known before the item is, and is not the `needed` one.
    fn check_type(&mut self, operator: &str, node: &Node<'_>, needed: ValueType) {
        let kind = match node {
            Node::Constant(constant) => self.constants.get(*constant).map(Value::kind),
            Node::Call("list_append", _) => Some(ValueType::L),
            _ => None,
        };
        if let Some(kind) = kind.filter(|&kind| kind != needed) {
            self.note(Fault::OperandType, wrong_type(operator, kind.name()));
        }
    }

    fn emit(&mut self, node: Node<'a>, terms: &mut Vec<Term>) {
        let term = match node {
            Node::Path(path) => Term::Path(path),
            Node::Constant(constant) => Term::Constant(constant),
            Node::Call(name @ "if_not_exists", operands) => {
                self.count_operator();
                let mut operands = operands.into_iter();
                let path = self.require_path(name, operands.next());
                operands.for_each(|fallback| self.emit(fallback, terms));
                Term::IfNotExists(path)
            }
            // Any function but `list_append` was refused when it was read.
            Node::Call(name, operands) => {
                self.count_operator();
                for operand in operands {
                    if let Node::Call(inner @ "list_append", _) = operand {
                        self.misused(inner);
                    }
                    self.check_type(name, &operand, ValueType::L);
                    self.emit(operand, terms);
                }
                Term::ListAppend
            }
        };
        terms.push(term);
    }
}
