//! Where requests go, and how a connection to it is opened.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Endpoint {
    /// The value of the `host` header.
    pub authority: String,
    host: String,
    port: u16,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Endpoint {
    pub fn new(url: &str, authorities: Option<&Path>) -> Result<Self> {
        let wrong = || {
            format!("the endpoint {url:?} is not of the form http://HOST:PORT or https://HOST:PORT")
        };
        let uri: http::Uri = url.parse().with_context(wrong)?;
        let authority = uri.authority().with_context(wrong)?;
        let bare = uri.path() == "/" && uri.query().is_none() && !authority.as_str().contains('@');
        // `Uri` reads a port that is out of range as no port at all.
        ensure!(bare && (uri.port().is_some() || authority.as_str() == authority.host()), wrong());
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let (port, tls) = match uri.scheme_str() {
            Some("http") => (80, None),
            Some("https") => {
                (443, Some((connector(authorities)?, ServerName::try_from(host.clone())?)))
            }
            _ => bail!(wrong()),
        };
        Ok(Self {
            authority: authority.to_string(),
            host,
            port: uri.port_u16().unwrap_or(port),
            tls,
        })
    }

    pub async fn connect(&self) -> std::io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            None => Box::new(socket),
            Some((connector, name)) => Box::new(connector.connect(name.clone(), socket).await?),
        })
    }
}

fn connector(authorities: Option<&Path>) -> Result<TlsConnector> {
    let mut roots = rustls::RootCertStore::empty();
    if let Some(path) = authorities {
        let text = crate::read_text(path)?;
        let unreadable = || format!("{} is not a PEM file of certificates", path.display());
        for certificate in CertificateDer::pem_slice_iter(text.as_bytes()) {
            roots.add(certificate.with_context(unreadable)?).with_context(unreadable)?;
        }
        ensure!(!roots.is_empty(), unreadable());
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_root_certificates(roots)
    .with_no_client_auth();
    Ok(TlsConnector::from(Arc::new(config)))
}
