//! The manifests of Amazon's export layout, written and read.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::definition::Definition;
use crate::extract::{Run, now};
use crate::place::{Listing, Place};
use crate::read::{Algorithm, Input, Promise};

pub const FOLDER: &str = "AWSDynamoDB";
pub const SUMMARY: &str = "manifest-summary.json";
pub const FILES: &str = "manifest-files.json";
/// Amazon writes this first.
pub const STARTED: &str = "_started";
pub const UNFINISHED: &str = "sextant-export.unfinished.json";
/// Amazon's layout does not say what the table's keys are, so Sextant adds this.
const TABLE: &str = "sextant-table.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    item_count: u64,
    md5_checksum: Option<String>,
    etag: Option<String>,
    data_file_s3_key: String,
}

pub fn write_manifests(place: &Place, folder: &str, run: &Run) -> Result<()> {
    let table = &run.tables[0];
    // In a bucket, the manifests name files by their whole keys.
    let root = place.show("");
    let (bucket, prefix) = root.strip_prefix("s3://").and_then(|it| it.split_once('/')).unzip();
    let key = |name: &str| format!("{}{name}", prefix.unwrap_or_default());
    let mut lines = String::new();
    for file in table.files() {
        lines += &serde_json::to_string(&Listed {
            item_count: file.items,
            md5_checksum: Some(BASE64_STANDARD.encode(hex::decode(&file.checksum)?)),
            etag: Some(file.checksum.clone()),
            data_file_s3_key: key(&file.name),
        })?;
        lines.push('\n');
    }
    let files = format!("{folder}/{FILES}");
    place.write(&files, lines)?;
    place.write_json(&format!("{folder}/{TABLE}"), &table.definition)?;
    let summary = json!({
        "version": "2020-06-30",
        "exportArn": format!("{}/export/{}", table.arn.as_str().unwrap_or_default(), run.id),
        "startTime": run.started,
        "endTime": now(),
        "exportTime": run.started,
        "tableArn": table.arn,
        "tableId": table.table_id,
        "s3Bucket": bucket,
        "s3Prefix": prefix.map(|it| it.trim_end_matches('/')).filter(|it| !it.is_empty()),
        "manifestFilesS3Key": key(&files),
        "itemCount": table.items(),
        "outputFormat": "DYNAMODB_JSON",
    });
    place.write_json(&format!("{folder}/{SUMMARY}"), &summary)
}

/// `folder` holds the manifests, and is empty or ends with a slash.
pub fn read_manifests(
    place: &Place,
    folder: &str,
    present: &Listing,
) -> Result<(Vec<Input>, Option<Definition>)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Summary {
        item_count: u64,
        output_format: String,
        export_type: Option<String>,
    }
    let [summary, files, table] = [SUMMARY, FILES, TABLE].map(|name| format!("{folder}{name}"));
    let damaged = |name: &str| format!("{} is damaged", place.show(name));
    let Summary { item_count, output_format, export_type } =
        serde_json::from_str(&place.text(&summary)?).with_context(|| damaged(&summary))?;
    if output_format != "DYNAMODB_JSON" {
        bail!("the export is in {output_format}: export the table again as DynamoDB JSON");
    }
    if export_type.is_some_and(|kind| kind != "FULL_EXPORT") {
        bail!("the export is incremental, and only a full one can be imported");
    }

    let (mut inputs, mut listed_items) = (Vec::new(), 0u64);
    for listed in serde_json::Deserializer::from_str(&place.text(&files)?).into_iter() {
        let listed: Listed = listed.with_context(|| damaged(&files))?;
        // The export may have been moved since its keys were written down.
        let last = listed.data_file_s3_key.rsplit('/').next().unwrap_or_default();
        let md5 = listed.md5_checksum.map(|text| BASE64_STANDARD.decode(text)).transpose();
        let checksum =
            md5.with_context(|| damaged(&files))?.map(|it| (Algorithm::Md5, hex::encode(it)));
        let promise = Promise { items: listed.item_count, checksum };
        inputs.push(Input::promised(place, present, format!("{folder}data/{last}"), promise)?);
        listed_items = listed_items.saturating_add(listed.item_count);
    }
    ensure!(
        listed_items == item_count,
        "{}: it lists {listed_items} items, and the summary has {item_count}",
        damaged(&files)
    );
    let definition = match present.contains_key(&table) {
        true => Some(serde_json::from_str(&place.text(&table)?).with_context(|| damaged(&table))?),
        false => None,
    };
    Ok((inputs, definition))
}
