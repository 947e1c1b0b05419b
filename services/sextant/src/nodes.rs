//! `sextant node add` and `sextant node remove`.
//!
//! The catalog is told first and the configuration is changed after it, so a refusal changes
//! nothing, and a command that was interrupted finds its node again by name.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sextant_calls::Caller;
use sextant_protocol::{Layout, Reshape};
use sextant_router::TomlFile;
use toml_edit::DocumentMut;

use crate::command_line::{AddFlags, NodeCommand};
use crate::config::{Address, Cluster, ClusterFile, NodeEntry, unspanned};
use crate::process::{print, write_file};
use crate::reshape::{watch, wish};
use crate::{admin, init, local_cluster};

pub fn run(command: NodeCommand) -> Result<()> {
    match command {
        NodeCommand::Add(flags) => {
            admin::visit(&flags.wish.admin.clone(), async move |_, caller| {
                add(&caller, &flags).await
            })
        }
        NodeCommand::Remove { node, wish } => {
            admin::visit(&wish.admin, async move |cluster, caller| {
                remove(&caller, &cluster, &node, wish.no_wait).await
            })
        }
    }
}

/// Keeps two commands from changing one configuration at once.
fn lock(config: &Path) -> Result<File> {
    let folder = std::path::absolute(config)?.with_file_name("");
    let locked = File::open(&folder).and_then(|folder| folder.lock().map(|()| folder));
    locked.with_context(|| format!("cannot lock {}", folder.display()))
}

/// The text of the configuration with the node's entry replaced, or gone. Comments are kept.
fn edited(config: &Path, role: &str, name: &str, entry: Option<&NodeEntry>) -> Result<String> {
    let mut document: DocumentMut = TomlFile::read(config)?.text().parse()?;
    let entries = document.get_mut(role).and_then(|entries| entries.as_array_of_tables_mut());
    let entries = entries
        .with_context(|| format!("{} must list its nodes as [[{role}]]", config.display()))?;
    entries.retain(|entry| entry.get("name").and_then(|it| it.as_str()) != Some(name));
    if let Some(entry) = entry {
        let fields: DocumentMut = toml::to_string(entry)?.parse()?;
        entries.push(fields.iter().map(|(key, value)| (key, value.clone())).collect());
    }
    Ok(document.to_string())
}

fn role(is_storage: bool) -> &'static str {
    if is_storage { "storage" } else { "coordinator" }
}

/// The node's entry: as the catalog or the file already has it, or else a new one.
fn describe(cluster: &Cluster, layout: &Layout, flags: &AddFlags) -> Result<NodeEntry> {
    let (name, is_storage) = (&flags.node, flags.zone.is_some());
    let (listed, known) =
        (cluster.file.nodes().find(|it| it.name() == name), layout.find_node(name));
    let is_local = cluster.file.certificates.is_none();
    let taken = |port| {
        let has = |it: &NodeEntry| {
            it.listen().port() == port || it.metrics.is_some_and(|at| at.port() == port)
        };
        cluster.file.nodes().any(has)
    };
    let free_port = || anyhow::Ok(local_cluster::free_port(None, taken)?.local_addr()?);
    let address = match (&flags.address, listed, known) {
        (Some(text), ..) => init::address(text, init::usual_port(is_storage))?,
        (None, Some(entry), _) => entry.address.get_ref().clone(),
        (None, None, Some(id)) => init::address(&layout.nodes[&id].address, 0)?,
        (None, None, None) if is_local => init::address(&free_port()?.to_string(), 0)?,
        (None, None, None) => bail!("say where the others reach {name}, with --address"),
    };
    let last_id = layout.nodes.keys().chain(cluster.layout.nodes.keys()).max();
    let id = known.or(listed.map(NodeEntry::node)).map(|id| id.0);
    let id = id.unwrap_or(last_id.map_or(1, |last| last.0 + 1));
    let id = u32::try_from(id).context("every node id has been used")?;
    let zone = flags.zone.clone();
    if let Some(entry) = listed {
        ensure!(entry.zone == zone, "{name} is configured with another zone or role");
        return Ok(NodeEntry { id: unspanned(id), address: unspanned(address), ..entry.clone() });
    }
    let mut entry = NodeEntry::new(id as usize, name.clone(), zone, address.clone());
    if is_local {
        entry.metrics = Some(free_port()?);
        let folder = cluster.data_folder(&entry);
        ensure!(
            known.is_some() || !is_storage || !folder.exists(),
            "{} is left from an earlier node: delete it, or choose another name",
            folder.display()
        );
    } else {
        entry.metrics = Some(free_metrics_address(cluster, &address));
        entry.data = is_storage.then(|| "data".into());
    }
    Ok(entry)
}

/// One above those of the nodes on the same host. Routers' hosts are not known, so theirs count too.
fn free_metrics_address(cluster: &Cluster, address: &Address) -> SocketAddr {
    let neighbours = cluster.file.nodes().filter(|it| it.address.get_ref().host == address.host);
    let mut taken: Vec<_> = neighbours.filter_map(|node| node.metrics).collect();
    if !taken.is_empty() {
        taken.extend(cluster.file.router.iter().filter_map(|router| router.metrics));
    }
    let port = taken.iter().map(|at| at.port().saturating_add(1)).max();
    SocketAddr::new(address.to_listen().ip(), port.unwrap_or(init::FIRST_METRICS_PORT))
}

async fn add(caller: &Caller, flags: &AddFlags) -> Result<()> {
    let (config, name, role) = (&flags.wish.admin.config, &flags.node, role(flags.zone.is_some()));
    let locked = lock(config)?;
    let layout = wish(caller, Reshape::Show).await?;
    let cluster = Cluster::read(config)?;
    let entry = describe(&cluster, &layout, flags)?;
    let text = edited(config, role, name, Some(&entry))?;
    let file: ClusterFile = toml::from_str(&text)?;
    file.check().map_err(|(_, cause)| anyhow!(cause))?;
    let authority = file.certificates.as_ref().map(|_| init::authority(&cluster)).transpose()?;

    let wished = wish(caller, Reshape::Add(entry.node(), entry.in_layout())).await?;
    if !cluster.file.nodes().any(|listed| *listed == entry) {
        write_file(config, &text)?;
    }
    drop(locked);
    let start =
        |config: &Path| format!("sextant {role} --config {} --name {name}", config.display());
    print(&if let Some(authority) = authority {
        let beside = || anyhow::Ok(config.canonicalize()?.with_file_name("").with_file_name(name));
        let folder = flags.out.clone().map_or_else(beside, Ok)?;
        let own = init::equip(&cluster, &authority, name, &text, &folder)?;
        format!("Copy {} to the node's host, and run:\n  {}", folder.display(), start(&own))
    } else if cluster.resolve(local_cluster::LISTING.as_ref()).exists() {
        format!("`sextant cluster` starts {name}.")
    } else {
        format!("Start it with:\n  {}", start(config))
    })?;
    if flags.wish.no_wait {
        return Ok(());
    } else if flags.coordinator {
        return print(&format!("{name} is given transactions whenever it runs."));
    }
    let layout = watch(caller, &wished).await?;
    let share = layout.groups().filter(|(_, nodes)| nodes.contains(&entry.node())).count();
    ensure!(share > 0 || caller.takes_work(entry.node()), "{name} never answered");
    print(&format!("{name} holds {share} replicas."))
}

async fn remove(caller: &Caller, cluster: &Cluster, name: &str, no_wait: bool) -> Result<()> {
    let layout = wish(caller, Reshape::Show).await?;
    let listed = cluster.file.nodes().find(|entry| entry.name() == name);
    if let Some(id) = layout.find_node(name) {
        let wished = wish(caller, Reshape::Remove(id)).await?;
        if wished.nodes.contains_key(&id) {
            if no_wait {
                return print(&format!(
                    "{name} is leaving. Run this again to see when it may stop."
                ));
            }
            let is_gone = !watch(caller, &wished).await?.nodes.contains_key(&id);
            ensure!(is_gone, "{name} was added again meanwhile");
        }
    } else if listed.is_none() {
        let names: Vec<_> = layout.nodes.values().map(|node| node.name.as_str()).collect();
        return print(&format!("The cluster has no node {name:?}. It has {}.", names.join(", ")));
    }
    if let Some(entry) = listed {
        let _locked = lock(&cluster.path)?;
        let text = edited(&cluster.path, role(entry.zone.is_some()), name, None)?;
        let file: ClusterFile = toml::from_str(&text)?;
        file.check().map_err(|(_, cause)| {
            anyhow!("{name} has left, but stays in {}, as {cause}", cluster.path.display())
        })?;
        write_file(&cluster.path, &text)?;
    }
    print(&format!("{name} has left the cluster. It may be stopped, and its folder deleted."))
}
