//! `sextant init`: from a list of hosts to one folder for each node.
//!
//! A node's folder holds all that it needs and no other node's secret, so it can be copied to its
//! host as it is. The authority's key is only in the admin's folder. That folder's configuration is
//! written last, and so marks a run that finished.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::certificates::{Authority, Credential};
use crate::command_line::{CertifyFlags, DEFAULT_PARTITIONS, InitFlags};
use crate::config::{ADMIN, Address, Cluster, ClusterFile, NodeEntry, RouterEntry, unspanned};
use crate::keys;
use crate::process::{print, write_file};

const STORAGE_PORT: u16 = 7000;
const COORDINATOR_PORT: u16 = 7001;
const ROUTER_PORT: u16 = 8000;
pub const FIRST_METRICS_PORT: u16 = 9470;
const CONFIG: &str = "cluster.toml";
const KEYS: &str = "keys.toml";

pub fn run(flags: InitFlags) -> Result<()> {
    let (out, shown) = (&flags.out, flags.out.display());
    let (file, routers) = describe(&flags)?;
    file.check().map_err(|(_, cause)| anyhow!(cause))?;
    let names: Vec<&str> = file.names().map(|name| &**name.get_ref()).chain([ADMIN]).collect();

    if out.join(ADMIN).join(CONFIG).exists() && flags.if_absent {
        return print(&format!("{shown} already holds a cluster, which is left as it is."));
    }
    if let Some(name) = names.iter().find(|name| out.join(name).join(CONFIG).exists()) {
        bail!("{shown} already holds a cluster's {name}, and new certificates would cut it off");
    }

    let (authority, root) = Authority::create(&file.cluster)?;
    let first_key = keys::new_entry(ADMIN, "admin", None)?;
    for &name in &names {
        let folder = out.join(name);
        let mut hosts = Vec::new();
        if let Some(host) = routers.get(name) {
            hosts = [host, "localhost", "127.0.0.1"].map(String::from).into();
            write_file(&folder.join(KEYS), &first_key)?;
        }
        write_credential(&folder, name, &authority.certify(name, &hosts)?)?;
        write_file(&folder.join("ca.pem"), &root.certificate)?;
    }
    write_file(&out.join(ADMIN).join("ca.key"), &root.key)?;
    let text = toml::to_string(&file)?;
    for folder in names.iter().map(|name| out.join(name)) {
        write_file(&folder.join(CONFIG), &text)?;
        make_private(&folder, flags.owner)
            .with_context(|| format!("cannot set the owner of {}", folder.display()))?;
    }
    print(&next_steps(&file, out))
}

pub fn certify(flags: CertifyFlags) -> Result<()> {
    let (cluster, name) = (Cluster::read(&flags.config)?, &flags.name);
    let known = name == ADMIN || cluster.file.names().any(|known| known.get_ref() == name);
    ensure!(known, "{} has no node named {name:?}; add it first", flags.config.display());
    write_credential(&flags.out, name, &authority(&cluster)?.certify(name, &flags.host)?)?;
    print(&format!("Wrote {name}.pem and {name}.key in {}.", flags.out.display()))
}

fn certificates(cluster: &Cluster) -> Result<PathBuf> {
    Ok(cluster
        .resolve(cluster.file.certificates.as_ref().context("this cluster does not use TLS")?))
}

pub fn authority(cluster: &Cluster) -> Result<Authority> {
    let path = certificates(cluster)?.join("ca.key");
    std::fs::read_to_string(&path)
        .map_err(Into::into)
        .and_then(|key| Authority::resume(&cluster.file.cluster, &key))
        .with_context(|| format!("cannot read the authority's key, {}", path.display()))
}

/// Writes the folder of a node that is added later, and returns the path of its configuration.
pub fn equip(
    cluster: &Cluster,
    authority: &Authority,
    name: &str,
    config: &str,
    folder: &Path,
) -> Result<PathBuf> {
    let path = folder.join(CONFIG);
    let is_foreign = path.exists() && Cluster::read(&path)?.file.cluster != cluster.file.cluster;
    ensure!(!is_foreign, "{} belongs to another cluster; choose another --out", folder.display());
    let own = folder
        .join(cluster.file.certificates.clone().filter(|it| it.is_relative()).unwrap_or_default());
    // The node may be reading the one that an earlier run wrote.
    if !path.exists() || !own.join(format!("{name}.pem")).exists() {
        write_credential(&own, name, &authority.certify(name, &[])?)?;
    }
    write_file(
        &own.join("ca.pem"),
        &std::fs::read_to_string(certificates(cluster)?.join("ca.pem"))?,
    )?;
    write_file(&path, config)?;
    Ok(path)
}

/// The folder may be a volume, which was there before and is open to all.
fn make_private(folder: &Path, owner: Option<u32>) -> std::io::Result<()> {
    std::fs::set_permissions(folder, PermissionsExt::from_mode(0o700))?;
    for file in std::fs::read_dir(folder)? {
        lchown(file?.path(), owner, owner)?;
    }
    lchown(folder, owner, owner)
}

fn write_credential(folder: &Path, name: &str, credential: &Credential) -> Result<()> {
    write_file(&folder.join(format!("{name}.key")), &credential.key)?;
    write_file(&folder.join(format!("{name}.pem")), &credential.certificate)
}

/// The configuration, and each router's host by its name.
fn describe(flags: &InitFlags) -> Result<(ClusterFile, BTreeMap<String, String>)> {
    let partitions = flags.partitions.count.unwrap_or(DEFAULT_PARTITIONS);
    let mut file = ClusterFile::new(partitions, flags.conflicts.on_conflict);
    file.certificates = Some(".".into());
    let mut nodes_on_host: BTreeMap<String, u16> = BTreeMap::new();
    let mut metrics = |address: &Address| {
        let neighbours = nodes_on_host.entry(address.host.clone()).or_default();
        *neighbours += 1;
        Some(SocketAddr::new(address.to_listen().ip(), FIRST_METRICS_PORT + *neighbours - 1))
    };

    for (index, text) in flags.storage.iter().enumerate() {
        let placed = text.split_once('=').filter(|(zone, _)| !zone.trim().is_empty());
        let (zone, host) = placed.with_context(|| format!("{text:?} is not ZONE=HOST[:PORT]"))?;
        let (name, address) = place("storage", index, host, STORAGE_PORT)?;
        let metrics = metrics(&address);
        let node = NodeEntry::new(index + 1, name, Some(zone.trim().into()), address);
        file.storage.push(NodeEntry { metrics, data: Some("data".into()), ..node });
    }
    for (index, host) in flags.coordinator.iter().enumerate() {
        let (name, address) = place("coordinator", index, host, COORDINATOR_PORT)?;
        let metrics = metrics(&address);
        let node = NodeEntry::new(file.storage.len() + index + 1, name, None, address);
        file.coordinator.push(NodeEntry { metrics, ..node });
    }
    let mut routers = BTreeMap::new();
    for (index, host) in flags.router.iter().enumerate() {
        let (name, address) = place("router", index, host, ROUTER_PORT)?;
        let https = |extension| (!flags.plain_http).then(|| format!("{name}.{extension}").into());
        file.router.push(RouterEntry {
            name: unspanned(name.clone()),
            listen: Some(address.to_listen()),
            metrics: metrics(&address),
            keys: Some(KEYS.into()),
            tls_cert: https("pem"),
            tls_key: https("key"),
        });
        routers.insert(name, address.host);
    }
    Ok((file, routers))
}

pub fn usual_port(is_storage: bool) -> u16 {
    if is_storage { STORAGE_PORT } else { COORDINATOR_PORT }
}

pub fn address(host: &str, default_port: u16) -> Result<Address> {
    let host = host.trim();
    Address::try_from(host.to_owned())
        .or_else(|_| Address::try_from(format!("{host}:{default_port}")))
        .map_err(|_| anyhow!("{host:?} is not HOST or HOST:PORT"))
}

/// A host that is named for its role, as containers and pods are, gives the node its name.
fn place(role: &str, index: usize, host: &str, default_port: u16) -> Result<(String, Address)> {
    let address = address(host, default_port)?;
    let label = address.host.split('.').next().filter(|label| label.starts_with(role));
    Ok((label.map_or_else(|| format!("{role}-{}", index + 1), String::from), address))
}

fn next_steps(file: &ClusterFile, out: &Path) -> String {
    let command = |role: &str, name: &str| {
        format!("  sextant {role} --config {} --name {name}", out.join(name).join(CONFIG).display())
    };
    let mut lines =
        vec![format!("Wrote cluster {}. Copy each folder to its host, and run:\n", file.cluster)];
    lines.extend(file.storage.iter().map(|node| command("storage", node.name())));
    lines.extend(file.coordinator.iter().map(|node| command("coordinator", node.name())));
    lines.extend(file.router.iter().map(|router| command("router", router.name.get_ref())));
    let (keys, admin) = (out.join(file.router[0].name.get_ref()).join(KEYS), out.join(ADMIN));
    lines.push(format!("\nThe first key:  sextant keys show {ADMIN} --keys {}", keys.display()));
    lines.push(format!("The state:      sextant status --config {}", admin.join(CONFIG).display()));
    lines.push(format!("Keep {} to yourself: it can certify new nodes.", admin.display()));
    lines.join("\n")
}
