//! What the items look like, and the JSON for them.

use std::fmt::{self, Display};

/// The partition key of every table. No application has a key of this name, so it also tells the
/// load test's own tables from all others.
pub const KEY: &str = "loadtest_id";
pub const OPENING_BALANCE: u64 = 1_000_000;
/// How many items share a partition key in the sorted table, or a bucket in the index.
pub const GROUP_ITEMS: u32 = 100;
const DEFAULT_KEY_BYTES: u16 = 10;
/// Payloads are cut from one random text at this many offsets, so that a write changes its item.
const PAYLOAD_OFFSETS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Items,
    Accounts,
    Sorted,
    Indexed,
    Streamed,
    /// Sorted and never filled, for workloads that delete what they put.
    Queues,
    /// Made for one checked run, and never filled.
    Lists(u64),
}

impl Kind {
    pub fn is_sorted(self) -> bool {
        matches!(self, Self::Sorted | Self::Queues)
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Data")]
pub struct Shape {
    /// How many items the table holds
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(2..=100_000_000))]
    pub keys: u32,
    /// The size of an item, as DynamoDB counts it
    #[arg(long, default_value_t = 900, value_parser = clap::value_parser!(u32).range(1..=400_000))]
    pub item_bytes: u32,
    /// The length of a partition key
    #[arg(long, default_value_t = DEFAULT_KEY_BYTES, value_parser = clap::value_parser!(u16).range(10..=2048))]
    pub key_bytes: u16,
    /// How many maps an item's payload is nested in
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=30))]
    pub nesting: u8,
}

pub struct Table {
    pub name: String,
    pub kind: Kind,
    pub shape: Shape,
    pub payload_bytes: usize,
    text: String,
    key_padding: String,
    nest: (String, String),
}

impl Table {
    pub fn new(kind: Kind, shape: &Shape) -> Self {
        let Shape { keys, item_bytes, key_bytes, nesting } = *shape;
        // The name holds all that decides the contents, so a filled table can be used again.
        let name = match kind {
            Kind::Lists(run) => format!("sextant-loadtest-lists-{run:016x}"),
            _ => format!("sextant-loadtest-{kind:?}-{keys}x{item_bytes}-k{key_bytes}-n{nesting}")
                .to_lowercase(),
        };
        let third_attribute = if kind.is_sorted() || kind == Kind::Indexed { 10 } else { 0 };
        let fixed = KEY.len()
            + usize::from(key_bytes)
            + "amount".len()
            + 2
            + "payload".len()
            + third_attribute;
        let payload_bytes =
            (item_bytes as usize).saturating_sub(fixed + 5 * usize::from(nesting)).max(1);
        let mut random = fastrand::Rng::with_seed(0);
        Self {
            name,
            kind,
            shape: shape.clone(),
            payload_bytes,
            text: (0..payload_bytes + PAYLOAD_OFFSETS).map(|_| random.alphanumeric()).collect(),
            key_padding: "0".repeat((key_bytes - DEFAULT_KEY_BYTES).into()),
            nest: (r#"{"M":{"m":"#.repeat(nesting.into()), "}}".repeat(nesting.into())),
        }
    }

    /// The value of the partition key with this number.
    pub fn id(&self, number: u64) -> impl Display {
        fmt::from_fn(move |f| write!(f, r#"{{"S":"{}{number:010}"}}"#, self.key_padding))
    }

    fn key_attributes(&self, number: u64) -> impl Display {
        fmt::from_fn(move |f| {
            if self.kind.is_sorted() {
                let group = u64::from(GROUP_ITEMS);
                write!(
                    f,
                    r#""{KEY}":{},"place":{{"N":"{}"}}"#,
                    self.id(number / group),
                    number % group
                )
            } else {
                write!(f, r#""{KEY}":{}"#, self.id(number))
            }
        })
    }

    pub fn key(&self, number: u64) -> impl Display {
        fmt::from_fn(move |f| write!(f, "{{{}}}", self.key_attributes(number)))
    }

    /// The members that name an item in a request.
    pub fn address(&self, number: u64) -> impl Display {
        fmt::from_fn(move |f| {
            write!(f, r#""TableName":"{}","Key":{}"#, self.name, self.key(number))
        })
    }

    pub fn payload(&self, variant: u32) -> impl Display {
        let text = &self.text[variant as usize % PAYLOAD_OFFSETS..][..self.payload_bytes];
        fmt::from_fn(move |f| write!(f, r#"{}{{"S":"{text}"}}{}"#, self.nest.0, self.nest.1))
    }

    pub fn item(&self, number: u64, variant: u32) -> impl Display {
        fmt::from_fn(move |f| {
            write!(
                f,
                r#"{{{},"amount":{{"N":"{OPENING_BALANCE}"}},"#,
                self.key_attributes(number)
            )?;
            if self.kind == Kind::Indexed {
                write!(
                    f,
                    r#""shelf":{{"S":"{}"}},"#,
                    variant % self.shape.keys.div_ceil(GROUP_ITEMS)
                )?;
            }
            write!(f, r#""payload":{}}}"#, self.payload(variant))
        })
    }

    /// The body of a PutItem, which is also a Put in a transaction.
    pub fn put(&self, number: u64, variant: u32) -> impl Display {
        fmt::from_fn(move |f| {
            write!(f, r#"{{"TableName":"{}","Item":{}}}"#, self.name, self.item(number, variant))
        })
    }

    /// How many items fit in one transaction with room to spare.
    pub fn items_per_transaction(&self) -> usize {
        (1_000_000 / (self.shape.item_bytes as usize + usize::from(self.shape.key_bytes)))
            .clamp(1, 100)
    }
}

/// Writes the elements with commas between them.
pub fn commas<T>(
    elements: &[T],
    write: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> impl Display {
    fmt::from_fn(move |f| {
        elements.iter().enumerate().try_for_each(|(index, element)| {
            f.write_str(if index == 0 { "" } else { "," })?;
            write(f, element)
        })
    })
}
