//! Reading a request's body within bounds.
//!
//! Memory is charged as bytes arrive, never on the word of `Content-Length`, so a slow sender
//! reserves nothing.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::connections::Charge;
use crate::error::{ApiError, ApiResult};

const MAX_BODY_BYTES: usize = 16 << 20;
const INFLATE_STEP_BYTES: u64 = 256 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn read(body: &mut Incoming, charge: &mut Charge) -> ApiResult<Bytes> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| ApiError::serialization("The request body is incomplete"))?;
        let Ok(chunk) = frame.into_data() else { continue };
        check_size(whole.len() + chunk.len())?;
        charge.cover(whole.len() + chunk.len())?;
        if whole.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.into())
}

/// Undoes the body's `Content-Encoding`.
pub(super) fn decode(
    body: Bytes,
    encoding: Option<&HeaderValue>,
    charge: &mut Charge,
) -> ApiResult<Bytes> {
    let Some(encoding) = encoding else { return Ok(body) };
    let mut decoder: Box<dyn Read> = match &encoding.as_bytes().to_ascii_lowercase()[..] {
        b"" | b"identity" | b"amz-1.0" => return Ok(body),
        b"gzip" => Box::new(MultiGzDecoder::new(&body[..])),
        b"deflate" => Box::new(ZlibDecoder::new(&body[..])),
        _ => return Err(ApiError::serialization("Content-Encoding must be gzip or deflate")),
    };
    let broken = |cause| ApiError::serialization(format!("The body does not decompress: {cause}"));
    let mut whole = Vec::new();
    while decoder.by_ref().take(INFLATE_STEP_BYTES).read_to_end(&mut whole).map_err(broken)? > 0 {
        check_size(whole.len())?;
        charge.cover(whole.len())?;
    }
    Ok(whole.into())
}

/// Reads on in the background, keeping nothing. Most clients look for an answer only once they have
/// sent everything, and closing the socket under them would turn a clear error into a broken pipe.
pub(super) fn discard(mut body: Incoming) {
    tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
        while let Some(Ok(_)) = body.frame().await {}
    }));
}

fn check_size(bytes: usize) -> ApiResult<()> {
    if bytes > MAX_BODY_BYTES {
        return Err(ApiError::too_large(format!("Request size exceeded {MAX_BODY_BYTES} bytes")));
    }
    Ok(())
}
