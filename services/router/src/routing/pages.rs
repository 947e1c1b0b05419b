//! A page of a Query or a Scan, gathered from the partitions that its range crosses.

use std::time::Duration;

use sextant_calls::{Caller, failure};
use sextant_item::KeyRange;
use sextant_protocol::{Failure, Page, PageRequest, PartitionRequest, Reply};

use super::items::read;

pub(super) async fn page(caller: &Caller, request: PageRequest) -> Result<Page, Failure> {
    let deadline = caller.deadline();
    caller.rerouting(deadline, async |caller| gather(caller, &request, deadline).await).await
}

async fn gather(
    caller: &Caller,
    request: &PageRequest,
    deadline: Duration,
) -> Result<Page, Failure> {
    let wanted = request.range.hashes();
    let mut partitions: Vec<_> = (caller.layout().partitions())
        .filter(|(_, owned)| owned.start() <= wanted.end() && wanted.start() <= owned.end())
        .collect();
    if !request.forward {
        partitions.reverse();
    }
    let mut page = Page::default();
    for (partition, owned) in partitions {
        let rest = PartitionRequest::Page(PageRequest {
            range: request.range.intersect(&KeyRange::of_hashes(request.range.table(), owned)),
            max_items: request.max_items - page.scanned,
            max_bytes: request.max_bytes - page.scanned_bytes,
            ..request.clone()
        });
        let mut more = match read(caller, partition, &rest, request.consistent, deadline).await {
            Ok(Reply::Page(more)) => more,
            other => return Err(failure(caller, partition, other)),
        };
        page.items.append(&mut more.items);
        page.count += more.count;
        page.scanned += more.scanned;
        page.scanned_bytes += more.scanned_bytes;
        page.last = more.last;
        if page.last.is_some() {
            break;
        }
    }
    Ok(page)
}
