//! The commands' flags. The comments here are the text of `--help`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser as Switch;
use clap::{Args, ValueEnum, value_parser};
use sextant_client::{SigningFlags, header_word};
use sextant_item::ValueType;

#[derive(Args)]
pub struct Dump {
    /// A new or empty folder, or s3://BUCKET/PREFIX
    pub destination: String,
    /// The tables to dump [default: all]
    #[arg(long = "table", env = "SEXTANT_TABLE", value_name = "NAME", value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Replace the dump that is there. It stays whole until the new one is
    #[arg(long, env = "SEXTANT_REPLACE", value_parser = Switch::new())]
    pub replace: bool,
    #[command(flatten)]
    pub outward: Outward,
}

#[derive(Args)]
pub struct Export {
    /// A folder, or s3://BUCKET/PREFIX. Each export makes a folder of its own in there
    pub destination: String,
    /// The table to export
    #[arg(long, env = "SEXTANT_TABLE", value_name = "NAME")]
    pub table: String,
    /// Scan the table itself, not a backup. It needs only read access, but is not of one moment
    #[arg(long, env = "SEXTANT_LIVE", value_parser = Switch::new())]
    pub live: bool,
    #[command(flatten)]
    pub outward: Outward,
}

#[derive(Args)]
pub struct Outward {
    /// Go on with a run that was interrupted, if there is one
    #[arg(long, env = "SEXTANT_RESUME", value_parser = Switch::new())]
    pub resume: bool,
    /// How long the server keeps its backups for a run that does not finish
    #[arg(long, env = "SEXTANT_KEEP_HOURS", default_value_t = 24, value_name = "HOURS")]
    #[arg(value_parser = value_parser!(u32).range(1..=840))]
    pub keep_hours: u32,
    /// How many scans run at once
    #[arg(long, env = "SEXTANT_CONNECTIONS", default_value_t = 4, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    pub connections: u16,
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten)]
    pub s3: S3Flags,
}

#[derive(Args)]
pub struct Load {
    /// The dump: a folder, or s3://BUCKET/PREFIX
    pub source: String,
    /// The tables to load [default: all]
    #[arg(long = "table", env = "SEXTANT_TABLE", value_name = "NAME", value_delimiter = ',')]
    pub tables: Vec<String>,
    #[command(flatten)]
    pub inward: Inward,
}

#[derive(Args)]
pub struct Import {
    /// Files, folders or s3://BUCKET/PREFIX. Files may be gzipped
    #[arg(required_unless_present = "from", conflicts_with = "from", value_name = "SOURCE")]
    pub sources: Vec<String>,
    /// The table to fill. With --from, the tables to copy [default: all]
    #[arg(long = "table", env = "SEXTANT_TABLE", value_name = "NAME", value_delimiter = ',')]
    pub tables: Vec<String>,
    /// A new table's partition key and sort key, such as id:S or customer:S,number:N
    #[arg(long, env = "SEXTANT_KEY", value_name = "NAME:TYPE", value_delimiter = ',')]
    #[arg(value_parser = typed_name, conflicts_with_all = ["schema", "from"])]
    pub key: Vec<(String, ValueType)>,
    /// A new table's definition: CreateTable's input or DescribeTable's output, as JSON
    #[arg(long, env = "SEXTANT_SCHEMA", value_name = "FILE", conflicts_with = "from")]
    pub schema: Option<PathBuf>,
    /// Add to a table that has items, replacing those with the same keys
    #[arg(long, env = "SEXTANT_APPEND", value_parser = Switch::new(), conflicts_with = "replace")]
    pub append: bool,
    /// List the bad rows and import the others
    #[arg(long, env = "SEXTANT_SKIP_BAD_ROWS", value_parser = Switch::new())]
    pub skip_bad_rows: bool,
    /// Of rows with the same key, keep the last
    #[arg(long, env = "SEXTANT_KEEP_LAST", value_parser = Switch::new(), conflicts_with = "from")]
    pub keep_last: bool,
    /// What the files hold [default: by their names, or else their first character]
    #[arg(long, env = "SEXTANT_FORMAT", conflicts_with = "from")]
    pub format: Option<Format>,
    #[command(flatten)]
    pub inward: Inward,
    #[command(flatten)]
    pub csv: CsvFlags,
    /// Copy from this endpoint, such as https://dynamodb.eu-west-1.amazonaws.com
    #[arg(long, env = "SEXTANT_FROM", value_name = "URL", help_heading = "Copying")]
    pub from: Option<String>,
    #[command(flatten, next_help_heading = "Copying")]
    pub from_signing: FromSigning,
}

#[derive(Args)]
pub struct Inward {
    /// Give a table of a dump or of another server a new name
    #[arg(long, env = "SEXTANT_RENAME", value_name = "OLD=NEW", value_delimiter = ',')]
    #[arg(value_parser = renaming)]
    pub rename: Vec<(String, String)>,
    /// Delete a table of the same name, once the input has been checked
    #[arg(long, env = "SEXTANT_REPLACE", value_parser = Switch::new())]
    pub replace: bool,
    /// Go on with a run that was interrupted, if there is one
    #[arg(long, env = "SEXTANT_RESUME", value_parser = Switch::new())]
    pub resume: bool,
    /// Check the files and write nothing
    #[arg(long, env = "SEXTANT_CHECK", value_parser = Switch::new())]
    pub check: bool,
    /// How much input is sorted at a time, in a temporary file, to spare the server work
    #[arg(long, env = "SEXTANT_SORT_MB", default_value_t = 2048, value_name = "MB")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    pub sort_mb: u64,
    /// How many requests are in flight at once
    #[arg(long, env = "SEXTANT_CONNECTIONS", default_value_t = 16, value_name = "COUNT")]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    pub connections: u16,
    #[command(flatten)]
    pub server: ServerFlags,
    #[command(flatten)]
    pub s3: S3Flags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Csv,
    /// DynamoDB JSON, one item on each line
    Json,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "CSV")]
pub struct CsvFlags {
    /// The columns that are not strings, such as price:N,sold:BOOL,photo:B
    #[arg(long, env = "SEXTANT_TYPES", value_name = "NAME:TYPE", value_delimiter = ',')]
    #[arg(value_parser = typed_name)]
    pub types: Vec<(String, ValueType)>,
    /// The character between cells [default: comma, semicolon, tab or bar, as in the header]
    #[arg(long, env = "SEXTANT_DELIMITER", value_name = "CHARACTER", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// What stands before the fraction in columns of numbers [default: point]
    #[arg(long, env = "SEXTANT_DECIMAL")]
    pub decimal: Option<Decimal>,
    /// Remove the spaces around every cell
    #[arg(long, env = "SEXTANT_TRIM", value_parser = Switch::new())]
    pub trim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// A router, or a solo server
    #[arg(long, env = "SEXTANT_ENDPOINT", value_name = "URL")]
    #[arg(default_value = "http://127.0.0.1:8000")]
    pub endpoint: String,
    #[command(flatten)]
    pub signing: SigningFlags,
}

#[derive(Args)]
#[command(next_help_heading = "S3")]
pub struct S3Flags {
    /// An S3-compatible server [default: AWS_ENDPOINT_URL_S3, or Amazon's in the region]
    #[arg(long, env = "SEXTANT_S3_ENDPOINT", value_name = "URL")]
    pub s3_endpoint: Option<String>,
    #[command(flatten)]
    pub signing: S3Signing,
}

/// The flags of [`SigningFlags`] again, for a second server.
macro_rules! other_signing {
    ($name:ident, $flag:literal, $variable:literal) => {
        #[derive(Args)]
        pub struct $name {
            /// The key's id [default: AWS_ACCESS_KEY_ID, with its secret and token]
            #[arg(id = concat!($flag, "-access-key"), long = concat!($flag, "-access-key"))]
            #[arg(env = concat!($variable, "_ACCESS_KEY"), hide_env_values = true)]
            #[arg(value_name = "ID", value_parser = header_word)]
            #[arg(requires = concat!($flag, "-secret-key"))]
            access_key: Option<String>,
            /// The key's secret
            #[arg(id = concat!($flag, "-secret-key"), long = concat!($flag, "-secret-key"))]
            #[arg(env = concat!($variable, "_SECRET_KEY"), hide_env_values = true)]
            #[arg(value_name = "SECRET", requires = concat!($flag, "-access-key"))]
            secret_key: Option<String>,
            /// The token of a temporary key
            #[arg(id = concat!($flag, "-session-token"), long = concat!($flag, "-session-token"))]
            #[arg(env = concat!($variable, "_SESSION_TOKEN"), hide_env_values = true)]
            #[arg(value_name = "TOKEN", value_parser = header_word)]
            #[arg(requires = concat!($flag, "-access-key"))]
            session_token: Option<String>,
            /// The region [default: as for --region]
            #[arg(id = concat!($flag, "-region"), long = concat!($flag, "-region"))]
            #[arg(env = concat!($variable, "_REGION"))]
            #[arg(value_name = "REGION", value_parser = header_word)]
            region: Option<String>,
            /// Trust the certificate authorities in this PEM file, instead of the system's
            #[arg(id = concat!($flag, "-ca"), long = concat!($flag, "-ca"))]
            #[arg(env = concat!($variable, "_CA"), value_name = "FILE")]
            ca: Option<PathBuf>,
        }

        impl $name {
            pub fn resolve(&self, server: &ServerFlags) -> anyhow::Result<SigningFlags> {
                let [access_key, secret_key, session_token] = match self.access_key {
                    Some(_) => {
                        [&self.access_key, &self.secret_key, &self.session_token].map(Option::clone)
                    }
                    None => key_of_environment()?,
                };
                let region = self.region.clone().or(server.signing.region.clone());
                let ca = self.ca.clone();
                Ok(SigningFlags { ca, access_key, secret_key, session_token, region })
            }
        }
    };
}

other_signing!(FromSigning, "from", "SEXTANT_FROM");
other_signing!(S3Signing, "s3", "SEXTANT_S3");

fn key_of_environment() -> anyhow::Result<[Option<String>; 3]> {
    use anyhow::Context;
    let word = |name: &'static str| {
        std::env::var(name).ok().map(|text| header_word(&text).context(name)).transpose()
    };
    let secret = std::env::var("AWS_SECRET_ACCESS_KEY").ok();
    Ok([word("AWS_ACCESS_KEY_ID")?, secret, word("AWS_SESSION_TOKEN")?])
}

impl Inward {
    /// What each of these tables is to be called.
    pub fn names(&self, tables: &[&str]) -> anyhow::Result<Vec<String>> {
        if let Some((old, _)) = self.rename.iter().find(|(old, _)| !tables.contains(&old.as_str()))
        {
            anyhow::bail!("--rename names {old:?}, which is not among {}", tables.join(", "));
        }
        let mut names: Vec<String> = Vec::new();
        for &table in tables {
            let name = self.rename.iter().find(|(old, _)| old == table).map_or(table, |it| &it.1);
            let is_taken = names.iter().any(|other| other == name);
            anyhow::ensure!(!is_taken, "two tables would be called {name:?}");
            names.push(name.to_owned());
        }
        Ok(names)
    }
}

fn typed_name(text: &str) -> Result<(String, ValueType), &'static str> {
    let expected = "expected NAME:TYPE, where the type is S, N, B or BOOL";
    let (name, kind) = text.rsplit_once(':').ok_or(expected)?;
    match ValueType::named(&kind.trim().to_uppercase()) {
        Some(kind @ (ValueType::S | ValueType::N | ValueType::B | ValueType::Bool)) => {
            Ok((name.trim().to_owned(), kind))
        }
        _ => Err(expected),
    }
}

fn renaming(text: &str) -> Result<(String, String), &'static str> {
    let (old, new) = text.split_once('=').ok_or("expected OLD=NEW")?;
    Ok((old.to_owned(), new.to_owned()))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character other than a quote, or `tab`"),
    }
}
