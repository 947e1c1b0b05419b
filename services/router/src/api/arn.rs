//! Amazon Resource Names. Tables are not separated by region or account, so the ARNs that Sextant
//! gives out all name the same ones, and those of an ARN that it is given are ignored.

use std::borrow::Cow;

use jiff::Timestamp;
use sextant_item::Stream;

use super::constraints::is_name;

pub const REGION: &str = "us-east-1";

/// A table as a request names it: by its name, or by its ARN. Replies name it in the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableRef<'a> {
    given: Cow<'a, str>,
    name_at: usize,
}

impl<'a> TableRef<'a> {
    pub fn new(given: impl Into<Cow<'a, str>>) -> TableRef<'a> {
        let given = given.into();
        let name_at = table_resource(&given).map_or(0, |name| given.len() - name.len());
        TableRef { given, name_at }
    }

    pub fn given(&self) -> &str {
        &self.given
    }

    pub fn name(&self) -> &str {
        &self.given[self.name_at..]
    }
}

/// What follows `table/` in an ARN: a table's name, and perhaps an index or a stream of it.
pub fn table_resource(arn: &str) -> Option<&str> {
    let mut parts = arn.strip_prefix("arn:").filter(|_| arn.len() <= 1024)?.splitn(5, ':');
    parts.nth(1).filter(|&service| service == "dynamodb")?;
    parts.nth(2)?.strip_prefix("table/")
}

/// What follows `table/` in a backup's ARN, which is the backup's name in the catalog.
pub fn backup_resource(arn: &str) -> Option<&str> {
    let resource = table_resource(arn)?;
    resource.split_once("/backup/").filter(|&(table, id)| is_name(table) && is_name(id))?;
    Some(resource)
}

pub fn table_arn(table: &str) -> String {
    format!("arn:aws:dynamodb:{REGION}:000000000000:table/{table}")
}

pub fn index_arn(table: &str, index: &str) -> String {
    format!("{}/index/{index}", table_arn(table))
}

pub fn stream_arn(table: &str, stream: &Stream) -> String {
    format!("{}/stream/{}", table_arn(table), stream_label(stream))
}

/// When the stream was opened, to the millisecond. No two streams of a table share one.
pub fn stream_label(stream: &Stream) -> String {
    let opened = Timestamp::from_microsecond(stream.opened_micros as i64).unwrap_or_default();
    opened.strftime("%Y-%m-%dT%H:%M:%S%.3f").to_string()
}
