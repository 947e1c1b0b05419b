//! A `SELECT` that may find several items: one page of it, and the token that resumes it.
//!
//! A token is a checksum of the statement, the number of a range, and the last key read in that
//! range. A forged one can only narrow the ranges that the statement would read anyway.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use sextant_expression::{Condition, Path, Projection, Segment};
use sextant_item::{IndexScope, Item, ItemKey, KeyRange, Table};

use super::Given;
use super::clause::Clause;
use super::keys::{self, Selection};
use super::statement::{Select, Statement};
use crate::api::call::Call;
use crate::api::capacity::Meter;
use crate::api::page::{MAX_PAGE_BYTES, Reading, Source, Wanted};
use crate::api::reply::Reply;
use crate::error::{ApiError, ApiResult};

pub(super) struct Paging<'a> {
    pub given: &'a Given,
    pub limit: Option<u32>,
    pub token: Option<&'a str>,
}

pub(super) fn invalid_token() -> ApiError {
    ApiError::validation("Invalid NextToken")
}

/// Each column goes by the last name in its path, with the indexes that follow that name.
fn column_name(path: &Path) -> String {
    path.rest.iter().fold(path.attribute.clone(), |mut name, segment| match segment {
        Segment::Name(last) => last.clone(),
        Segment::Index(index) => {
            name += &format!("[{index}]");
            name
        }
    })
}

pub(super) fn row(columns: &[Path], item: &Item) -> Item {
    columns.iter().filter_map(|path| Some((column_name(path), path.find(item)?.clone()))).collect()
}

/// Writes the items of a page, and answers with the next page's token.
pub(super) async fn read_page(
    call: &mut Call<'_>,
    statement: &Statement,
    select: &Select,
    table: &Arc<Table>,
    paging: Paging<'_>,
    meter: &mut Meter,
    reply: &mut Reply,
) -> ApiResult<Option<String>> {
    let source = source(table, statement.index.as_deref(), paging.given.consistent)?;
    let clause = statement.clause.as_ref();
    let Selection { ranges, forward, keyed, exact } =
        keys::select(clause, &select.order, table, source.index)?;
    let filter = clause.filter(|_| !exact).map(Clause::condition);
    filter.iter().filter(|_| keyed).try_for_each(|filter| check_projected(source, filter))?;
    let projection: Option<Projection> =
        select.columns.as_ref().map(|columns| columns.iter().cloned().collect());
    let wanted = projection.as_ref().map_or(Wanted::Stored, Wanted::Only);

    let checksum = checksum(&paging.given.text, &ranges);
    let (first, mut last) = match paging.token {
        Some(token) => decode(token, checksum)
            .filter(|(first, _)| *first < ranges.len())
            .ok_or_else(invalid_token)?,
        None => (0, None),
    };
    let (mut limit, mut max_bytes) = (paging.limit, MAX_PAGE_BYTES);
    for (number, range) in ranges.into_iter().enumerate().skip(first) {
        if limit == Some(0) || max_bytes == 0 {
            return Ok(Some(encode(checksum, number, &[])));
        }
        let range = match last.take() {
            Some(key) if forward => range.after(&key),
            Some(key) => range.before(&key),
            None => range,
        };
        let reading = Reading { range, forward, limit, max_bytes, filter: filter.clone(), wanted };
        let page = call.read_page(&statement.table, source, reading, meter).await?;
        for item in &page.items {
            match &select.columns {
                Some(columns) => reply.item(&row(columns, &item.unpack()?)),
                None => reply.packed(item, None)?,
            };
        }
        if let Some(key) = source.last_key(&page)? {
            return Ok(Some(encode(checksum, number, source.position(&key)?.as_bytes())));
        }
        limit = limit.map(|limit| limit.saturating_sub(page.scanned));
        max_bytes = max_bytes.saturating_sub(page.scanned_bytes);
    }
    Ok(None)
}

/// PartiQL has words of its own for two of the refusals.
fn source<'t>(
    table: &'t Arc<Table>,
    index: Option<&str>,
    consistent: bool,
) -> ApiResult<Source<'t>> {
    match index.map(|name| table.index(name)) {
        Some(None) => Err(ApiError::validation("The table does not have the specified index")),
        Some(Some(index)) if consistent && index.scope == IndexScope::Global => {
            Err(ApiError::validation(
                "Strongly consistent read is not supported on Global Secondary Indexes",
            ))
        }
        _ => Source::new(table, index, consistent),
    }
}

fn check_projected(Source { table, index, .. }: Source<'_>, filter: &Condition) -> ApiResult<()> {
    let Some(index) = index else { return Ok(()) };
    let lacking: BTreeSet<&str> =
        filter.attributes().filter(|name| !table.projects(index, name)).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(ApiError::invalid_parameter(format_args!(
        "Secondary index {} does not project one or more filter attributes: [{}]",
        index.name,
        Vec::from_iter(lacking).join(", ")
    )))
}

fn checksum(statement: &str, ranges: &[KeyRange]) -> [u8; 4] {
    let mut sum = crc32fast::Hasher::new();
    sum.update(statement.as_bytes());
    ranges.iter().flat_map(|range| [&range.start, &range.end]).for_each(|key| sum.update(key));
    sum.finalize().to_be_bytes()
}

fn encode(checksum: [u8; 4], range: usize, last: &[u8]) -> String {
    BASE64_STANDARD.encode([&checksum, &(range as u32).to_be_bytes(), last].concat())
}

fn decode(token: &str, checksum: [u8; 4]) -> Option<(usize, Option<ItemKey>)> {
    let bytes = BASE64_STANDARD.decode(token).ok()?;
    let (range, last) = bytes.strip_prefix(&checksum)?.split_first_chunk()?;
    let last = (!last.is_empty()).then(|| ItemKey::from_bytes(Bytes::copy_from_slice(last)));
    Some((u32::from_be_bytes(*range) as usize, last))
}
