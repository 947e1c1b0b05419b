//! AWS Signature Version 4, for a POST to `/`.
//!
//! The check has two steps. The headers alone show whether the key exists and the time is right,
//! so a stranger is turned away before a body is buffered. The signature then covers the body as it
//! was received, whatever a header says its hash is. Any region is accepted.
//!
//! Deriving a signing key costs four HMACs and holds for a day, so keys that have signed well are
//! kept, and a request costs two hashes and one HMAC.

use std::sync::{Arc, RwLock};

use http::HeaderMap;
use http::header::{AUTHORIZATION, DATE};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use ring::hmac;

use super::{KeyEntry, Keys};
use crate::access::Grant;
use crate::error::{ApiError, ApiResult};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const WINDOW_SECONDS: i64 = 15 * 60;
const CACHED_SCOPES: usize = 16;

pub(super) struct Key {
    grant: Grant,
    root: hmac::Key,
    by_scope: RwLock<Vec<(String, hmac::Key)>>,
}

impl Key {
    pub fn new(KeyEntry { id, secret, access, tables, .. }: KeyEntry) -> Key {
        Key {
            grant: Grant { key_id: Some(id), access, tables },
            root: hmac::Key::new(hmac::HMAC_SHA256, format!("AWS4{secret}").as_bytes()),
            by_scope: RwLock::default(),
        }
    }

    /// `hmac::verify` compares in constant time.
    fn signed(&self, scope: &str, text: &[u8], signature: &[u8]) -> bool {
        let cache = self.by_scope.read().expect("no panic under the lock");
        if let Some((_, key)) = cache.iter().find(|(cached, _)| cached == scope) {
            return hmac::verify(key, text, signature).is_ok();
        }
        drop(cache);
        let key = scope.split('/').fold(self.root.clone(), |key, part| {
            hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref())
        });
        let signed = hmac::verify(&key, text, signature).is_ok();
        if signed {
            let mut cache = self.by_scope.write().expect("no panic under the lock");
            cache.truncate(CACHED_SCOPES - 1);
            cache.insert(0, (scope.into(), key));
        }
        signed
    }
}

/// What a request's headers say about who sent it. Nothing is proven yet.
pub struct Claim<'a> {
    key: Arc<Key>,
    headers: &'a HeaderMap,
    time: &'a str,
    scope: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

impl Keys {
    /// `now` is in seconds since 1970.
    pub fn claim<'a>(&self, headers: &'a HeaderMap, now: i64) -> ApiResult<Claim<'a>> {
        let authorization = headers.get(AUTHORIZATION).ok_or_else(|| {
            ApiError::missing_authentication_token("Request is missing Authentication Token")
        })?;
        let [credential, signed_headers, signature] = parameters(authorization.as_bytes())?;
        let time = headers.get("x-amz-date").or_else(|| headers.get(DATE));
        let time = time.and_then(|time| time.to_str().ok()).ok_or_else(|| {
            ApiError::incomplete_signature(
                "Authorization header requires existence of either a 'X-Amz-Date' or a 'Date' header.",
            )
        })?;
        check_time(time, now)?;
        let (id, scope) = credential.split_once('/').unwrap_or((credential, ""));
        check_scope(scope, time)?;
        check_coverage(signed_headers)?;
        let key = self.get(id).ok_or_else(|| {
            ApiError::unrecognized_client("The security token included in the request is invalid.")
        })?;
        Ok(Claim { key, headers, time, scope, signed_headers, signature })
    }
}

impl Claim<'_> {
    pub fn verify(&self, body: &[u8]) -> ApiResult<&Grant> {
        let mut text = Vec::with_capacity(512);
        text.extend_from_slice(b"POST\n/\n\n");
        for name in self.signed_headers.split(';') {
            push_header(&mut text, name, self.headers);
        }
        push_lines(&mut text, ["", self.signed_headers]);
        text.extend_from_slice(&hex_digest(body));
        let request_digest = hex_digest(&text);

        text.clear();
        push_lines(&mut text, [ALGORITHM, self.time, self.scope]);
        text.extend_from_slice(&request_digest);

        let mut signature = [0; SHA256_OUTPUT_LEN];
        if hex::decode_to_slice(self.signature, &mut signature).is_ok()
            && self.key.signed(self.scope, &text, &signature)
        {
            return Ok(&self.key.grant);
        }
        Err(ApiError::invalid_signature(
            "The request signature we calculated does not match the signature you provided. Check \
             your AWS Secret Access Key and signing method. Consult the service documentation for \
             details.",
        ))
    }
}

fn parameters(authorization: &[u8]) -> ApiResult<[&str; 3]> {
    const NAMES: [&str; 3] = ["Credential", "SignedHeaders", "Signature"];
    let listed = str::from_utf8(authorization).ok().and_then(|text| text.strip_prefix(ALGORITHM));
    let listed = listed.ok_or_else(|| {
        ApiError::incomplete_signature(format!("Authorization header must begin with {ALGORITHM}."))
    })?;
    let mut values = [""; 3];
    let pairs = listed.split(',').flat_map(|part| part.split(' '));
    for (name, value) in pairs.filter_map(|pair| pair.split_once('=')) {
        if let Some(index) = NAMES.iter().position(|known| *known == name) {
            values[index] = value;
        }
    }
    match values.iter().position(|value| value.is_empty()) {
        Some(index) => Err(ApiError::incomplete_signature(format!(
            "Authorization header requires '{}' parameter.",
            NAMES[index]
        ))),
        None => Ok(values),
    }
}

fn check_time(time: &str, now: i64) -> ApiResult<()> {
    let signed_at = parse_time(time).ok_or_else(|| {
        ApiError::incomplete_signature("Date must be in ISO-8601 'basic format'.")
    })?;
    // SDKs look for these two openings, and then correct their clocks and try again.
    let (fault, relation, sign, edge) = if signed_at < now - WINDOW_SECONDS {
        ("expired", "now earlier", '-', now - WINDOW_SECONDS)
    } else if signed_at > now + WINDOW_SECONDS {
        ("not yet current", "still later", '+', now + WINDOW_SECONDS)
    } else {
        return Ok(());
    };
    let show = |second| {
        Timestamp::from_second(second).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ").to_string()
    };
    Err(ApiError::invalid_signature(format!(
        "Signature {fault}: {time} is {relation} than {} ({} {sign} 15 min.)",
        show(edge),
        show(now)
    )))
}

fn parse_time(time: &str) -> Option<i64> {
    let (day, clock) = time.strip_suffix('Z')?.split_at_checked(8)?;
    let clock = clock.strip_prefix('T').filter(|clock| clock.len() == 6)?;
    let (day, clock): (u32, u32) = (day.parse().ok()?, clock.parse().ok()?);
    let parts = |digits: u32| (digits / 10_000, (digits / 100 % 100) as i8, (digits % 100) as i8);
    let ((year, month, day), (hour, minute, second)) = (parts(day), parts(clock));
    let civil = DateTime::new(year as i16, month, day, hour as i8, minute, second, 0).ok()?;
    Some(Offset::UTC.to_timestamp(civil).ok()?.as_second())
}

fn check_scope(scope: &str, time: &str) -> ApiResult<()> {
    let mut parts = scope.split('/');
    let [Some(day), Some(_region), Some(service), Some(end), None] = [(); 5].map(|()| parts.next())
    else {
        return Err(ApiError::incomplete_signature(
            "Credential must have exactly 5 slash-delimited elements, e.g. \
             keyid/date/region/service/term.",
        ));
    };
    Err(ApiError::invalid_signature(if time.get(..8) != Some(day) {
        "Date in Credential scope does not match YYYYMMDD from ISO-8601 version of date from HTTP."
    } else if service != "dynamodb" {
        "Credential should be scoped to correct service: 'dynamodb'."
    } else if end != "aws4_request" {
        "Credential should be scoped with a valid terminator: 'aws4_request'."
    } else {
        return Ok(());
    }))
}

/// With its target unsigned, an overheard GetItem could be sent again as a DeleteItem. With a name
/// repeated, a small request could make the server hash a large text.
fn check_coverage(signed_headers: &str) -> ApiResult<()> {
    let (mut previous, mut required) = ("", 0);
    for name in signed_headers.split(';') {
        if name <= previous || name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            return Err(ApiError::incomplete_signature(
                "SignedHeaders must be in lower case, sorted and without repeats.",
            ));
        }
        required += usize::from(matches!(name, "host" | "x-amz-target"));
        previous = name;
    }
    if required < 2 {
        return Err(ApiError::incomplete_signature(
            "'Host' and 'X-Amz-Target' must be a 'SignedHeader' in the AWS Authorization.",
        ));
    }
    Ok(())
}

/// A header's values are joined by commas, each trimmed and with its runs of spaces made one.
fn push_header(text: &mut Vec<u8>, name: &str, headers: &HeaderMap) {
    text.extend_from_slice(name.as_bytes());
    text.push(b':');
    for (index, value) in headers.get_all(name).iter().enumerate() {
        if index > 0 {
            text.push(b',');
        }
        let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        for (index, word) in words.enumerate() {
            if index > 0 {
                text.push(b' ');
            }
            text.extend_from_slice(word);
        }
    }
    text.push(b'\n');
}

fn push_lines<const N: usize>(text: &mut Vec<u8>, lines: [&str; N]) {
    for line in lines {
        text.extend_from_slice(line.as_bytes());
        text.push(b'\n');
    }
}

fn hex_digest(bytes: &[u8]) -> [u8; 2 * SHA256_OUTPUT_LEN] {
    let mut digits = [0; 2 * SHA256_OUTPUT_LEN];
    hex::encode_to_slice(digest(&SHA256, bytes), &mut digits).expect("two digits for each byte");
    digits
}
