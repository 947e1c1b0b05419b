//! An S3-compatible store.
//!
//! The key is always given, so `object_store` never asks a metadata service for one. Its requests
//! go over the same kind of connection as all others here, which keeps a second HTTP and TLS stack
//! out of the binary. Each moves megabytes, so each has a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use sextant_client::Endpoint;

use crate::flags::{S3Flags, ServerFlags};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 256 << 20;

pub fn bucket(name: &str, flags: &S3Flags, server: &ServerFlags) -> Result<AmazonS3> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    ensure!(!name.is_empty() && name.bytes().all(plain), "{name:?} is not the name of a bucket");
    let signing = flags.signing.resolve(server)?;
    ensure!(
        signing.access_key.is_some() && signing.secret_key.is_some(),
        "S3 needs a key: pass --s3-access-key and --s3-secret-key, or set AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY"
    );
    let key = signing.credentials()?;
    let url = flags.s3_endpoint.clone().or(std::env::var("AWS_ENDPOINT_URL_S3").ok());
    let url = url.unwrap_or_else(|| format!("https://s3.{}.amazonaws.com", key.region));
    let mut builder = AmazonS3Builder::new()
        .with_http_connector(Connector(Arc::new(Endpoint::new(&url, signing.ca.as_deref())?)))
        .with_endpoint(url)
        .with_allow_http(true)
        .with_bucket_name(name)
        .with_region(key.region)
        .with_access_key_id(key.access_key)
        .with_secret_access_key(key.secret_key)
        .with_disable_bulk_delete(true)
        .with_retry(RetryConfig { max_retries: 6, ..RetryConfig::default() });
    if let Some(token) = key.session_token {
        builder = builder.with_token(token);
    }
    Ok(builder.build()?)
}

#[derive(Clone)]
struct Connector(Arc<Endpoint>);

impl std::fmt::Debug for Connector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.authority)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, self.0.connect()).await;
        let stream = stream.unwrap_or_else(|late| Err(late.into()));
        let stream = stream.map_err(|error| HttpError::new(HttpErrorKind::Connect, error))?;
        let exchange = async {
            // The signature covers the host in the form that a URL is normalised to.
            let default_port =
                if request.uri().scheme_str() == Some("https") { ":443" } else { ":80" };
            let host = self.0.authority.trim_end_matches(default_port).to_lowercase();
            request.headers_mut().insert(http::header::HOST, host.parse()?);
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            *request.uri_mut() = path.parse()?;
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
            Ok(HttpResponse::from_parts(head, body.into()))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange).await;
        // Every request made here is safe to repeat, and this kind of error is always repeated.
        let answer = answer.unwrap_or_else(|late| Err(late.into()));
        answer.map_err(|error| HttpError::new_boxed(HttpErrorKind::Request, error))
    }
}
