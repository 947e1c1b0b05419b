//! One page of a table or of an index: where it starts, what it reads and where the next begins.

use std::sync::Arc;

use sextant_expression::{Condition, Projection};
use sextant_item::{Index, IndexProjection, IndexScope, Item, ItemKey, KeyRange, Table};
use sextant_protocol::{Operation, Outcome, Page, PageRequest, PageSelect};

use super::call::{Call, unexpected};
use super::capacity::{Meter, Rate};
use crate::error::{ApiError, ApiResult};

pub const MAX_PAGE_BYTES: u32 = 1 << 20;

/// The table, or one of its indexes, that a page is read from.
#[derive(Clone, Copy)]
pub struct Source<'t> {
    pub table: &'t Arc<Table>,
    pub index: Option<&'t Index>,
    pub consistent: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted<'p> {
    Count,
    /// All that the source has of each item.
    Stored,
    /// All that the table has of it.
    Whole,
    Only(&'p Projection),
}

pub struct Reading<'p> {
    pub range: KeyRange,
    pub forward: bool,
    pub limit: Option<u32>,
    pub max_bytes: u32,
    pub filter: Option<Condition>,
    pub wanted: Wanted<'p>,
}

impl<'t> Source<'t> {
    pub fn new(
        table: &'t Arc<Table>,
        index: Option<&str>,
        consistent: bool,
    ) -> ApiResult<Source<'t>> {
        let Some(name) = index else { return Ok(Source { table, index: None, consistent }) };
        Err(ApiError::validation(match table.index(name) {
            None => format!("The table does not have the specified index: {name}"),
            Some(index) if consistent && index.scope == IndexScope::Global => {
                "Consistent reads are not supported on global secondary indexes".to_owned()
            }
            Some(index) if index.backfilling => {
                format!("Cannot read from backfilling global secondary index: {name}")
            }
            index => return Ok(Source { table, index, consistent }),
        }))
    }

    /// The keys of one of `total` equal parts of the hashes, so a segment never moves.
    pub fn segment(&self, segment: u32, total: u32) -> KeyRange {
        let start = |segment: u32| (u64::from(segment) << 32) / u64::from(total);
        let space = self.index.map_or(self.table.id, |index| index.id);
        KeyRange::of_hashes(space, start(segment) as u32..=(start(segment + 1) - 1) as u32)
    }

    /// The place that an `ExclusiveStartKey` names.
    pub fn position(&self, key: &Item) -> ApiResult<ItemKey> {
        let Source { table, index, .. } = *self;
        let invalid = |reason: &str| {
            ApiError::validation(format!("The provided starting key is invalid{reason}"))
        };
        let mismatch = || invalid(": The provided key element does not match the schema");
        let roles = || table.key.roles().chain(table.schema(index).roles());
        let complete = roles().all(|(_, attribute)| key.get(&attribute.name).is_some());
        if !complete || table.key_attributes(index, key).len() != key.len() {
            return Err(invalid(""));
        }
        for (role, attribute) in roles() {
            let value = key
                .get(&attribute.name)
                .filter(|value| attribute.accepts(value))
                .ok_or_else(mismatch)?;
            role.check(&attribute.name, value).map_err(|reason| invalid(&format!(": {reason}")))?;
        }
        index
            .map_or_else(|| table.key_of(key).ok(), |index| table.index_key(index, key))
            .ok_or_else(mismatch)
    }

    /// The `LastEvaluatedKey` of a page that a limit ended.
    pub fn last_key(&self, page: &Page) -> ApiResult<Option<Item>> {
        let Some(last) = &page.last else { return Ok(None) };
        Ok(Some(self.table.key_attributes(self.index, &last.unpack()?)))
    }

    /// A local index can fetch from the table what it does not project, and a global one cannot.
    fn select(&self, reading: &Reading<'_>) -> ApiResult<PageSelect> {
        let stored =
            if reading.wanted == Wanted::Count { PageSelect::Count } else { PageSelect::Stored };
        let Some(index) = self.index.filter(|index| index.projection != IndexProjection::All)
        else {
            return Ok(stored);
        };
        let unprojected = |names: &mut dyn Iterator<Item = &str>| {
            let mut names: Vec<&str> =
                names.filter(|name| !self.table.projects(index, name)).collect();
            names.sort_unstable();
            names.dedup();
            (!names.is_empty()).then(|| names.join(", "))
        };
        let returned = match reading.wanted {
            Wanted::Only(projection) => unprojected(&mut projection.attributes()),
            _ => None,
        };
        let filtered =
            reading.filter.as_ref().and_then(|filter| unprojected(&mut filter.attributes()));
        let name = &index.name;
        Err(ApiError::invalid_parameter(
            match (reading.wanted == Wanted::Whole, returned, filtered) {
                (false, None, None) => return Ok(stored),
                _ if index.scope == IndexScope::Local => return Ok(PageSelect::TableItems),
                (true, ..) => format!(
                    "Select type ALL_ATTRIBUTES is not supported for global secondary index {name} \
                 because its projection type is not ALL"
                ),
                (_, Some(names), _) => {
                    format!("Global secondary index {name} does not project [{names}]")
                }
                (_, _, Some(_)) => return Ok(stored),
            },
        ))
    }
}

impl Call<'_> {
    /// Under [`Wanted::Only`] the caller still has to apply the projection. `named` is the table
    /// as the request gave it.
    pub async fn read_page(
        &mut self,
        named: &str,
        source: Source<'_>,
        reading: Reading<'_>,
        meter: &mut Meter,
    ) -> ApiResult<Page> {
        let (Source { table, index, consistent }, select) = (source, source.select(&reading)?);
        let Reading { range, forward, limit, max_bytes, filter, wanted } = reading;
        let request = PageRequest {
            table: table.id,
            table_version: table.version,
            range,
            forward,
            consistent,
            max_items: limit.unwrap_or(u32::MAX),
            max_bytes,
            filter,
            select,
        };
        let Outcome::Page(mut page) = self.run(Operation::Page(request)).await? else {
            return Err(unexpected());
        };
        let rate = Rate::of_read(consistent);
        meter.read(named, index, page.scanned_bytes as usize, rate);
        if let (PageSelect::TableItems, Some(index)) = (select, index) {
            for item in &mut page.items {
                meter.read(named, None, item.size(), rate);
                if wanted == Wanted::Stored {
                    *item = table.index_entry(index, &item.unpack()?).pack();
                }
            }
        }
        Ok(page)
    }
}
