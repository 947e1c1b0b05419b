//! A table's `StreamSpecification`.

use serde::Deserialize;
use sextant_item::{Stream, StreamView, Table};

use crate::api::constraints::{Choices, Constraints};
use crate::error::{ApiError, ApiResult};

pub const STREAM_VIEWS: Choices<StreamView> = &[
    ("OLD_IMAGE", StreamView::OldImage),
    ("KEYS_ONLY", StreamView::KeysOnly),
    ("NEW_AND_OLD_IMAGES", StreamView::NewAndOldImages),
    ("NEW_IMAGE", StreamView::NewImage),
];

/// How long a closed stream can still be read.
const RETENTION_MICROS: u64 = 24 * 3600 * 1_000_000;
/// Bounds a table's definition, which every partition keeps.
const MAX_STREAMS: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct StreamInput {
    stream_enabled: Option<bool>,
    stream_view_type: Option<String>,
}

#[derive(Clone, Copy)]
pub struct StreamChange {
    pub enabled: bool,
    pub view: Option<StreamView>,
}

impl StreamChange {
    pub fn new(checks: &mut Constraints, input: StreamInput) -> StreamChange {
        let enabled = checks.present("streamSpecification.streamEnabled", input.stream_enabled);
        let view = input.stream_view_type.as_deref();
        let view = checks.choice("streamSpecification.streamViewType", view, STREAM_VIEWS);
        StreamChange { enabled: enabled.unwrap_or_default(), view }
    }

    pub fn apply(self, table: &mut Table, now_micros: u64) -> ApiResult<()> {
        let name = &table.name;
        let open = table.streams.last_mut().filter(|stream| stream.closed_micros.is_none());
        match (self.enabled, self.view, open) {
            (true, None, _) => Err(ApiError::invalid_parameter(
                "If stream is being enabled, then UpdateViewType is required",
            )),
            (true, _, Some(_)) => Err(ApiError::validation(format!(
                "Table already has an enabled stream: TableName: {name}"
            ))),
            (true, Some(view), None) => open_stream(&mut table.streams, view, now_micros),
            (false, _, None) => Err(ApiError::validation(format!(
                "Table has no stream to disable: TableName: {name}"
            ))),
            (false, _, Some(stream)) => {
                stream.closed_micros = Some(now_micros.max(stream.opened_micros));
                Ok(())
            }
        }
    }
}

pub fn is_readable(stream: &Stream, now_micros: u64) -> bool {
    stream.closed_micros.is_none_or(|closed| closed + RETENTION_MICROS > now_micros)
}

fn open_stream(streams: &mut Vec<Stream>, view: StreamView, now_micros: u64) -> ApiResult<()> {
    // Labels count milliseconds, and must differ whatever this router's clock says.
    let earliest =
        streams.last().and_then(|last| last.closed_micros).map_or(0, |closed| closed + 1000);
    streams.retain(|stream| is_readable(stream, now_micros));
    if streams.len() >= MAX_STREAMS {
        return Err(ApiError::limit_exceeded(format!(
            "A table can have {MAX_STREAMS} streams in 24 hours"
        )));
    }
    streams.push(Stream { opened_micros: now_micros.max(earliest), closed_micros: None, view });
    Ok(())
}
