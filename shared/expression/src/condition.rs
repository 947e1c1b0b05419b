//! Conditions and filters. Evaluation never fails: a missing attribute or one of the wrong type
//! makes a test false, except that it is unequal to everything.

use std::borrow::Cow;
use std::cmp::Ordering;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use sextant_item::{Item, Value};

use crate::{Constant, Constants, Path};

/// One with no steps always holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// In postfix order: `a AND NOT b` is `a`, `b`, `Not`, `And`.
    pub steps: Vec<Step>,
    pub constants: Constants,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Test(Test),
    And,
    Or,
    Not,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Test {
    Compare(Operand, Comparator, Operand),
    /// The subject, then both bounds.
    Between(Operand, Operand, Operand),
    In(Operand, Vec<Operand>),
    Exists(Path),
    NotExists(Path),
    /// The second operand is the name of a type.
    HasType(Operand, Operand),
    BeginsWith(Operand, Operand),
    Contains(Operand, Operand),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operand {
    Path(Path),
    Constant(Constant),
    Size(Path),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparator {
    pub fn symbol(self) -> &'static str {
        match self {
            Comparator::Equal => "=",
            Comparator::NotEqual => "<>",
            Comparator::Less => "<",
            Comparator::LessOrEqual => "<=",
            Comparator::Greater => ">",
            Comparator::GreaterOrEqual => ">=",
        }
    }

    /// The one that means the same with its operands swapped.
    pub fn mirrored(self) -> Comparator {
        match self {
            Comparator::Less => Comparator::Greater,
            Comparator::LessOrEqual => Comparator::GreaterOrEqual,
            Comparator::Greater => Comparator::Less,
            Comparator::GreaterOrEqual => Comparator::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn needs_order(self) -> bool {
        !matches!(self, Comparator::Equal | Comparator::NotEqual)
    }

    fn holds(self, left: Option<&Value>, right: Option<&Value>) -> bool {
        let (Some(left), Some(right)) = (left, right) else { return self == Comparator::NotEqual };
        let ordered = |test: fn(Ordering) -> bool| left.compare(right).is_some_and(test);
        match self {
            Comparator::Equal => left == right,
            Comparator::NotEqual => left != right,
            Comparator::Less => ordered(Ordering::is_lt),
            Comparator::LessOrEqual => ordered(Ordering::is_le),
            Comparator::Greater => ordered(Ordering::is_gt),
            Comparator::GreaterOrEqual => ordered(Ordering::is_ge),
        }
    }
}

impl Operand {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Operand::Path(path) | Operand::Size(path) => Some(path),
            Operand::Constant(_) => None,
        }
    }

    /// What the function `size` makes of a value.
    pub fn size_of(value: &Value) -> Option<Value> {
        let size = match value {
            Value::S(text) => text.encode_utf16().count(),
            Value::B(bytes) => bytes.len(),
            Value::L(list) => list.len(),
            Value::M(map) => map.len(),
            Value::Ss(set) => set.len(),
            Value::Ns(set) => set.len(),
            Value::Bs(set) => set.len(),
            Value::N(_) | Value::Bool(_) | Value::Null => return None,
        };
        Some(Value::N((size as i64).into()))
    }
}

impl Test {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let (paths, more): ([Option<&Path>; 3], &[Operand]) = match self {
            Test::Compare(left, _, right)
            | Test::HasType(left, right)
            | Test::BeginsWith(left, right)
            | Test::Contains(left, right) => ([left.path(), right.path(), None], &[]),
            Test::Between(subject, low, high) => ([subject.path(), low.path(), high.path()], &[]),
            Test::In(subject, choices) => ([subject.path(), None, None], choices),
            Test::Exists(path) | Test::NotExists(path) => ([Some(path), None, None], &[]),
        };
        paths.into_iter().flatten().chain(more.iter().filter_map(Operand::path))
    }
}

impl Condition {
    /// Adds a test that must hold as well.
    pub fn require(&mut self, test: Test) {
        self.steps.push(Step::Test(test));
        if self.steps.len() > 1 {
            self.steps.push(Step::And);
        }
    }

    /// An absent item is an empty one.
    pub fn holds(&self, item: &Item) -> bool {
        // The newest result stays out of the stack, so that a single test allocates nothing.
        let (mut newest, mut older) = (None, Vec::new());
        for step in &self.steps {
            newest = Some(match step {
                Step::Test(test) => {
                    older.extend(newest);
                    self.passes(test, item)
                }
                Step::And => (older.pop() == Some(true)) & (newest == Some(true)),
                Step::Or => (older.pop() == Some(true)) | (newest == Some(true)),
                Step::Not => newest == Some(false),
            });
        }
        newest.unwrap_or(true)
    }

    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Test(test) = step { Some(test) } else { None })
    }

    /// The top-level attributes that it mentions, with repeats.
    pub fn attributes(&self) -> impl Iterator<Item = &str> {
        self.tests().flat_map(Test::paths).map(|path| path.attribute.as_str())
    }

    fn value<'a>(&'a self, operand: &Operand, item: &'a Item) -> Option<Cow<'a, Value>> {
        match operand {
            Operand::Path(path) => path.find(item).map(Cow::Borrowed),
            Operand::Constant(constant) => self.constants.get(*constant).map(Cow::Borrowed),
            Operand::Size(path) => Operand::size_of(path.find(item)?).map(Cow::Owned),
        }
    }

    fn passes(&self, test: &Test, item: &Item) -> bool {
        let value = |operand| self.value(operand, item);
        let compare = |left, comparator: Comparator, right| {
            comparator.holds(value(left).as_deref(), value(right).as_deref())
        };
        let both = |left, right, test: fn(&Value, &Value) -> bool| {
            value(left).zip(value(right)).is_some_and(|(left, right)| test(&left, &right))
        };
        match test {
            Test::Compare(left, comparator, right) => compare(left, *comparator, right),
            Test::Between(subject, low, high) => {
                compare(subject, Comparator::GreaterOrEqual, low)
                    && compare(subject, Comparator::LessOrEqual, high)
            }
            Test::In(subject, choices) => value(subject).is_some_and(|subject| {
                choices.iter().filter_map(value).any(|choice| choice == subject)
            }),
            Test::Exists(path) => path.find(item).is_some(),
            Test::NotExists(path) => path.find(item).is_none(),
            Test::HasType(subject, name) => both(subject, name, has_type),
            Test::BeginsWith(subject, prefix) => both(subject, prefix, begins_with),
            Test::Contains(whole, part) => both(whole, part, contains),
        }
    }
}

fn has_type(subject: &Value, name: &Value) -> bool {
    matches!(name, Value::S(name) if name == subject.kind().name())
}

fn begins_with(subject: &Value, prefix: &Value) -> bool {
    match (subject, prefix) {
        (Value::S(text), Value::S(prefix)) => text.starts_with(prefix),
        (Value::B(bytes), Value::B(prefix)) => bytes.starts_with(prefix),
        _ => false,
    }
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::S(text), Value::S(part)) => text.contains(part),
        (Value::B(bytes), Value::B(part)) => memmem::find(bytes, part).is_some(),
        (Value::Ss(set), Value::S(member)) => set.contains(member),
        (Value::Ns(set), Value::N(member)) => set.contains(member),
        (Value::Bs(set), Value::B(member)) => set.contains(member),
        (Value::L(list), element) => list.contains(element),
        _ => false,
    }
}
