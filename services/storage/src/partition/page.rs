//! Reading one page of a table or an index.

use sextant_item::{IndexScope, KeyRange, Table};
use sextant_protocol::{Page, PageRequest, PageSelect, Reply};
use sextant_replication::View;

use super::items::{self, Stored};
use crate::{Result, records};

/// The table's own keys that a page shows, itself or through a local index.
pub(super) fn rows(table: &Table, request: &PageRequest) -> Option<KeyRange> {
    match table.indexes.iter().find(|index| index.id == request.range.table()) {
        None => Some(request.range.clone()),
        Some(index) if index.scope == IndexScope::Local => Some(table.rows_behind(&request.range)),
        Some(_) => None,
    }
}

pub(super) fn read(view: &View<'_>, table: &Table, request: &PageRequest) -> Result<Reply> {
    let mut page = Page::default();
    records::scan(view, &request.range, request.forward, |_, record| {
        let mut item = Stored::decode(record)?.item;
        if request.select == PageSelect::TableItems {
            let key = table.key_of_item(&item.unpack()?).map_err(|invalid| invalid.0)?;
            // A replica that is catching up may have an entry whose item has since gone.
            let Some(row) = items::read(view, &key)? else { return Ok(true) };
            item = row.item;
        }
        page.scanned += 1;
        page.scanned_bytes += item.size() as u32;
        let full = page.scanned >= request.max_items || page.scanned_bytes >= request.max_bytes;
        if full {
            page.last = Some(item.clone());
        }
        let passes = match &request.filter {
            Some(filter) => filter.holds(&item.unpack()?),
            None => true,
        };
        page.count += u32::from(passes);
        if passes && request.select != PageSelect::Count {
            page.items.push(item);
        }
        Ok(!full)
    })?;
    Ok(Reply::Page(page))
}
