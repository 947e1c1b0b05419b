//! The texts by which clients name streams, shards, records and places in a shard.
//!
//! Client libraries parse all but the last, so those have AWS's forms:
//!
//! ```text
//! stream    arn:aws:dynamodb:REGION:ACCOUNT:table/NAME/stream/2027-01-01T12:00:00.000
//! shard     shardId-00000001798804800000-0000000c    when it was opened, and its partition
//! record    1 00000000000000000042 0000000012        its number, and its partition
//! iterator  STREAM|PARTITION|NUMBER|ISSUED           the number is left out for the oldest
//! ```
//!
//! A record's leading 1 lets it pass through a big integer unchanged.

use std::ops::RangeInclusive;

use sextant_item::{Stream, excerpt};
use sextant_protocol::PartitionId;

use crate::api::arn::table_resource;
use crate::api::constraints::is_name;
use crate::error::{ApiError, ApiResult};

pub const ARN_LENGTH: RangeInclusive<usize> = 37..=1024;
pub const SHARD_ID_LENGTH: RangeInclusive<usize> = 28..=65;

pub struct StreamName<'a> {
    pub arn: &'a str,
    pub table: &'a str,
    pub label: &'a str,
}

impl<'a> StreamName<'a> {
    pub fn parse(arn: &'a str) -> ApiResult<StreamName<'a>> {
        match table_resource(arn).and_then(|resource| resource.split_once("/stream/")) {
            Some((table, label)) if is_name(table) && !label.is_empty() => {
                Ok(StreamName { arn, table, label })
            }
            _ => Err(ApiError::validation("Invalid StreamArn")),
        }
    }

    pub fn missing(&self) -> ApiError {
        let arn = excerpt(self.arn);
        ApiError::not_found(format!("Requested resource not found: Stream: {arn} not found"))
    }
}

pub fn shard_id(stream: &Stream, partition: PartitionId) -> String {
    format!("shardId-{:020}-{:08x}", stream.opened_micros / 1000, partition.0)
}

pub fn partition_of(stream: &Stream, id: &str) -> Option<PartitionId> {
    let partition = PartitionId(u32::from_str_radix(id.rsplit_once('-')?.1, 16).ok()?);
    (shard_id(stream, partition) == id).then_some(partition)
}

pub fn sequence_number(partition: PartitionId, sequence: u64) -> String {
    format!("1{sequence:020}{:010}", partition.0)
}

/// None unless the text is a number of this very partition.
pub fn sequence_of(partition: PartitionId, text: &str) -> Option<u64> {
    let sequence = text.get(1..21)?.parse().ok()?;
    (sequence_number(partition, sequence) == text).then_some(sequence)
}

pub struct ShardIterator<'a> {
    pub stream: StreamName<'a>,
    pub partition: PartitionId,
    /// None stands for whatever is oldest when the iterator is used.
    pub sequence: Option<u64>,
    /// By the corrected clock of the shard's leader.
    pub issued_micros: u64,
}

impl<'a> ShardIterator<'a> {
    pub fn parse(text: &'a str) -> Option<ShardIterator<'a>> {
        let mut parts = text.rsplitn(4, '|');
        let issued_micros = parts.next()?.parse().ok()?;
        let sequence = Some(parts.next()?).filter(|sequence| !sequence.is_empty());
        let sequence = sequence.map(str::parse).transpose().ok()?;
        let partition = PartitionId(parts.next()?.parse().ok()?);
        let stream = StreamName::parse(parts.next()?).ok()?;
        Some(ShardIterator { stream, partition, sequence, issued_micros })
    }

    pub fn text(&self) -> String {
        let sequence = self.sequence.map(|sequence| sequence.to_string()).unwrap_or_default();
        format!("{}|{}|{sequence}|{}", self.stream.arn, self.partition.0, self.issued_micros)
    }
}
