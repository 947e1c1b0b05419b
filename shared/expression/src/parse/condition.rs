//! The grammar of conditions, filters and key conditions.
//!
//! ```text
//! condition = condition OR condition | condition AND condition | NOT condition | ( condition )
//!           | operand comparator operand | operand BETWEEN operand AND operand
//!           | operand IN ( operand, ... ) | function ( operand, ... )
//! ```
//!
//! Operators wait on a stack until one that binds less tightly comes, so nesting needs no recursion.

use sextant_item::Invalid;

use super::token::Kind;
use super::{Fault, Node, Parsed, Parser, REDUNDANT, parse};
use crate::{Condition, Operand, Placeholders, Step, Test};

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Waiting {
    Parenthesis,
    Or,
    And,
    Not,
}

impl Condition {
    /// `parameter` names it in errors: `ConditionExpression` or `FilterExpression`.
    pub fn parse(
        parameter: &str,
        text: &str,
        placeholders: &mut Placeholders,
    ) -> Result<Condition, Invalid> {
        let (steps, constants) = parse(parameter, text, placeholders, Parser::condition)?;
        Ok(Condition { steps, constants })
    }
}

/// Emits the waiting operators that bind at least as tightly as `next`. Says if there were any.
fn flush(waiting: &mut Vec<Waiting>, next: Waiting, steps: &mut Vec<Step>) -> bool {
    let before = steps.len();
    while let Some(operator) = waiting.pop_if(|operator| *operator >= next) {
        steps.push(match operator {
            Waiting::Not => Step::Not,
            Waiting::And => Step::And,
            _ => Step::Or,
        });
    }
    steps.len() > before
}

impl<'a> Parser<'a> {
    fn condition(&mut self) -> Parsed<Vec<Step>> {
        let (mut steps, mut waiting, mut open) = (Vec::new(), Vec::new(), 0);
        loop {
            let mut parentheses = self.open();
            let negated = self.accept(Kind::Not);
            let test = if negated { None } else { Some(self.test(&mut parentheses)?) };
            waiting.extend(std::iter::repeat_n(Waiting::Parenthesis, parentheses));
            open += parentheses;
            self.count_operator();
            let Some(test) = test else {
                waiting.push(Waiting::Not);
                continue;
            };
            if let Err(reason) = test.check(&self.constants) {
                self.note(Fault::OperandType, reason);
            }
            steps.push(Step::Test(test));
            let mut enclosed = false;
            while open > 0 && self.accept(Kind::Symbol(')')) {
                if !flush(&mut waiting, Waiting::Or, &mut steps) && enclosed {
                    self.note(Fault::Parentheses, REDUNDANT);
                }
                waiting.pop();
                (open, enclosed) = (open - 1, true);
            }
            let operator = match self.token.kind {
                Kind::And => Waiting::And,
                Kind::Or => Waiting::Or,
                _ if open > 0 => return Err(self.syntax_error()),
                _ => {
                    flush(&mut waiting, Waiting::Or, &mut steps);
                    return Ok(steps);
                }
            };
            self.advance();
            self.count_operator();
            flush(&mut waiting, operator, &mut steps);
            waiting.push(operator);
        }
    }

    /// Some of the `parentheses` that were just opened may turn out to enclose only an operand.
    fn test(&mut self, parentheses: &mut usize) -> Parsed<Test> {
        let subject = match self.operand(0)? {
            Node::Call(name, operands) if name != "size" && !self.at_operator() => {
                return Ok(self.function(name, operands));
            }
            subject => subject,
        };
        *parentheses -= self.close_some(*parentheses);
        if !self.at_operator() {
            let Node::Call(name, operands) = subject else { return Err(self.syntax_error()) };
            return Ok(self.function(name, operands));
        }
        let operator = self.token.kind;
        self.advance();
        match operator {
            Kind::Comparator(comparator) => {
                let other = self.operand(0)?;
                let [left, right] = self.pair(comparator.symbol(), [subject, other]);
                Ok(Test::Compare(left, comparator, right))
            }
            Kind::Between => self.between(subject),
            _ => self.one_of(subject),
        }
    }

    fn at_operator(&self) -> bool {
        matches!(self.token.kind, Kind::Comparator(_) | Kind::Between | Kind::In)
    }

    fn between(&mut self, subject: Node<'a>) -> Parsed<Test> {
        let low = self.operand(0)?;
        self.expect(Kind::And)?;
        let nodes = [subject, low, self.operand(0)?];
        let [subject, low, high] = nodes.map(|node| self.lower(node));
        Ok(Test::Between(subject, low, high))
    }

    fn one_of(&mut self, subject: Node<'a>) -> Parsed<Test> {
        let subject = self.lower(subject);
        self.expect(Kind::Symbol('('))?;
        let choices = self.list(|parser| parser.operand(0).map(|node| parser.lower(node)))?;
        self.expect(Kind::Symbol(')'))?;
        Ok(Test::In(subject, choices))
    }

    fn function(&mut self, name: &str, operands: Vec<Node<'a>>) -> Test {
        let mut operands = operands.into_iter();
        match (name, operands.next(), operands.next()) {
            ("attribute_exists", path, _) => Test::Exists(self.require_path(name, path)),
            ("attribute_not_exists", path, _) => Test::NotExists(self.require_path(name, path)),
            ("begins_with", Some(subject), Some(prefix)) => {
                let [subject, prefix] = self.pair(name, [subject, prefix]);
                Test::BeginsWith(subject, prefix)
            }
            ("contains", Some(whole), Some(part)) => {
                let [whole, part] = self.pair(name, [whole, part]);
                Test::Contains(whole, part)
            }
            ("attribute_type", Some(subject), Some(kind)) => {
                Test::HasType(self.lower(subject), self.lower(kind))
            }
            (_, first, _) => {
                // Every other case was noted when the call was read.
                if name == "size" {
                    self.misused(name);
                }
                Test::Exists(self.require_path(name, first))
            }
        }
    }

    fn pair(&mut self, operator: &str, nodes: [Node<'a>; 2]) -> [Operand; 2] {
        if let [Node::Path(first), Node::Path(second)] = &nodes
            && first == second
        {
            self.note(
                Fault::SameOperand,
                format_args!("The first operand must be distinct from the remaining operands for this operator or function; operator: {operator}, first operand: {first}"),
            );
        }
        nodes.map(|node| self.lower(node))
    }

    fn lower(&mut self, node: Node<'a>) -> Operand {
        match node {
            Node::Path(path) => return Operand::Path(path),
            Node::Constant(constant) => return Operand::Constant(constant),
            Node::Call("size", mut operands) => {
                match self.lower(operands.swap_remove(0)).size(&mut self.constants) {
                    Ok(size) => return size,
                    Err(reason) => self.note(Fault::OperandType, reason),
                }
            }
            Node::Call(name, _) => self.misused(name),
        }
        Operand::Constant(self.stand_in())
    }
}
