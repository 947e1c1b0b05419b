//! A cluster's own certificate authority, and the certificates that it signs.

use anyhow::Result;
use jiff::tz::Offset;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use sextant_transport::{Clock, certificate_name};

const AUTHORITY_YEARS: i32 = 30;
const NODE_YEARS: i32 = 10;

/// Both in PEM form.
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    pub fn create(cluster: &str) -> Result<(Authority, Credential)> {
        let (params, key) = (authority_params(cluster)?, KeyPair::generate()?);
        let certificate = params.self_signed(&key)?.pem();
        let credential = Credential { certificate, key: key.serialize_pem() };
        Ok((Authority(Issuer::new(params, key)), credential))
    }

    /// Its name follows from the cluster's, so its key is all that signing needs.
    pub fn resume(cluster: &str, key: &str) -> Result<Authority> {
        Ok(Authority(Issuer::new(authority_params(cluster)?, KeyPair::from_pem(key)?)))
    }

    /// `hosts` are the names under which the node also serves HTTPS.
    pub fn certify(&self, node: &str, hosts: &[String]) -> Result<Credential> {
        let mut params = params(node, [&[certificate_name(node)], hosts].concat(), NODE_YEARS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.0)?.pem();
        Ok(Credential { certificate, key: key.serialize_pem() })
    }
}

fn authority_params(cluster: &str) -> Result<CertificateParams> {
    let mut params = params(&format!("Sextant cluster {cluster}"), Vec::new(), AUTHORITY_YEARS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Validity keeps rcgen's start in 1975, so that a node whose clock has been reset still joins.
fn params(subject: &str, names: Vec<String>, years: i32) -> Result<CertificateParams> {
    let now = jiff::Timestamp::from_microsecond(Clock::start().now().wall_micros as i64)?;
    let today = Offset::UTC.to_datetime(now);
    let mut params = CertificateParams::new(names)?;
    params.not_after = date_time_ymd(i32::from(today.year()) + years, today.month() as u8, 1);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    Ok(params)
}
