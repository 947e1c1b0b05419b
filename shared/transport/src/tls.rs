//! Mutual TLS between the processes of one cluster.
//!
//! A certificate vouches for a node's name and not its address, so nodes may move.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::link::Stream;

/// rustls asks for 4 KB at a time, which without a buffer would be a system call each.
const READ_BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("{}: cannot read a {what} in PEM form: {cause}", path.display())]
    Unreadable { path: PathBuf, what: &'static str, cause: pem::Error },
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
}

/// The DNS name that a node's certificate must have.
pub fn certificate_name(node: &str) -> String {
    format!("{node}.node.sextant")
}

/// For serving HTTPS to clients, who show no certificate.
pub fn https(certificate: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    let mut config = server_config(certificate, key, WebPkiClientVerifier::no_client_auth())?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds anywhere in seconds"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(path: &Path, cause: impl std::error::Error + Send + Sync + 'static) -> TlsError {
    TlsError::Unusable { path: path.into(), cause: Box::new(cause) }
}

fn server_config(
    certificate: &Path,
    key: &Path,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, TlsError> {
    let (chain, secret) = load_identity(certificate, key)?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports them")
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, secret)
        .map_err(|cause| unusable(key, cause))
}

fn load_identity(
    certificate: &Path,
    key: &Path,
) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
    let chain = load_certificates(certificate)?;
    let unreadable = |cause| TlsError::Unreadable { path: key.into(), what: "private key", cause };
    Ok((chain, PrivateKeyDer::from_pem_file(key).map_err(unreadable)?))
}

fn load_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|cause| TlsError::Unreadable { path: path.into(), what: "certificate", cause })
}

#[derive(Clone)]
pub struct MutualTls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

/// The certificate of a peer that dialled in, which the cluster's authority is known to have signed.
pub(crate) struct Holder(CertificateDer<'static>);

impl MutualTls {
    pub fn load(authority: &Path, certificate: &Path, key: &Path) -> Result<MutualTls, TlsError> {
        let mut roots = RootCertStore::empty();
        for root in load_certificates(authority)? {
            roots.add(root).map_err(|cause| unusable(authority, cause))?;
        }
        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider())
            .build()
            .map_err(|cause| unusable(authority, cause))?;
        let server = server_config(certificate, key, verifier)?;
        let (chain, secret) = load_identity(certificate, key)?;
        let client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports them")
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, secret)
            .map_err(|cause| unusable(key, cause))?;
        Ok(MutualTls { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub(crate) async fn connect(
        &self,
        node: &str,
        socket: TcpStream,
    ) -> io::Result<impl Stream + use<>> {
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        self.connector.connect(server_name(node)?, socket).await
    }

    pub(crate) async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(impl Stream + use<>, Holder)> {
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        let stream = self.acceptor.accept(socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let holder = Holder(certificate.ok_or(io::ErrorKind::PermissionDenied)?.clone());
        Ok((stream, holder))
    }
}

impl Holder {
    pub fn is(&self, node: &str) -> bool {
        match (ParsedCertificate::try_from(&self.0), server_name(node)) {
            (Ok(parsed), Ok(name)) => rustls::client::verify_server_name(&parsed, &name).is_ok(),
            _ => false,
        }
    }
}

fn server_name(node: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(certificate_name(node)).map_err(io::Error::other)
}
