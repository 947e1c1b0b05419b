//! Copying from another endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::Site;
use super::relay::{self, refusal};
use crate::harness::Shape;

#[tokio::test]
async fn a_copy_has_every_table_item_and_setting_and_never_deletes_its_source() {
    let (old, new) = (Site::start(Shape::Solo).await, Site::start(Shape::Solo).await);
    let (rich, many) = (old.make_rich_table().await, old.make_table("many", 500).await);
    let copy = format!("import --from {}", old.endpoint);
    new.run(&format!("{copy} --rename many=more")).await.unwrap();
    assert_eq!((new.items("rich").await, new.items("more").await), (rich, many.clone()));
    assert_eq!(new.settings("rich").await, old.settings("rich").await);

    new.refuses(&copy, "\"rich\" has items").await;
    new.refuses(&format!("{copy} --replace"), "protected against deletion").await;
    assert_eq!(new.tables().await, serde_json::json!(["more", "rich"]));
    old.refuses(&format!("{copy} --table many --replace"), "is itself to be copied").await;
    let unreadable =
        relay::start(old.server.address, |operation, request, forward| match operation {
            "Scan" => refusal("AccessDeniedException"),
            _ => forward(&request),
        });
    let replace = format!("import --from {unreadable} --table many --rename many=more --replace");
    new.refuses(&replace, "AccessDeniedException").await;
    assert_eq!((old.items("many").await, new.items("more").await), (many.clone(), many));
}

#[tokio::test]
async fn a_copy_resumes_with_the_segments_that_are_left() {
    let site = Site::start(Shape::Solo).await;
    let items = site.make_table("many", 200).await;
    let scans = Arc::new(AtomicUsize::new(0));
    let counter = scans.clone();
    let source = relay::start(site.server.address, move |operation, request, forward| {
        match request.get("Segment").map(|_| counter.fetch_add(1, Relaxed)) {
            Some(2) => std::thread::sleep(Duration::from_millis(2100)),
            Some(3) => return refusal("ExpiredTokenException"),
            _ => {}
        }
        relay::in_four_segments(operation, forward(&request))
    });
    let copy = format!("import --from {source} --table many --rename many=copy --connections 1");
    site.refuses(&copy, "ExpiredTokenException").await;
    site.run(&format!("{copy} --resume")).await.unwrap();
    assert_eq!((scans.load(Relaxed), site.items("copy").await), (5, items));
}
