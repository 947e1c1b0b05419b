//! `sextant init`, and the refusals with which a server protects a careless start.

use std::os::unix::fs::PermissionsExt;

use crate::folder::{Folder, INIT};

#[test]
fn beyond_loopback_a_server_wants_keys_or_an_explicit_choice() {
    let folder = Folder::new();
    for command in ["", "serve", "cluster"] {
        let complaint = folder.assert_refused(&format!("{command} --listen 0.0.0.0:0"), "--keys");
        assert!(complaint.contains("--no-auth"), "{complaint}");
    }
    folder.assert_refused("serve --listen 127.0.0.1:0 --keys k --no-auth", "contradict");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 0);
}

#[test]
fn init_gives_each_node_its_own_secrets_and_nobody_else_a_look() {
    let folder = Folder::new();
    folder.run(INIT).unwrap();
    for (name, more) in [
        ("storage-6", None),
        ("coordinator-1", None),
        ("router-1", Some("keys.toml")),
        ("admin", Some("ca.key")),
    ] {
        let home = folder.path(&format!("out/{name}"));
        let files: Vec<_> = home.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        let own = [format!("{name}.key"), format!("{name}.pem")];
        let expected: Vec<_> =
            ["ca.pem", "cluster.toml", &own[0], &own[1]].into_iter().chain(more).collect();
        assert_eq!(files.len(), expected.len(), "{files:?}");
        for path in expected.iter().map(|file| home.join(file)).chain([home.clone()]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
    let config = folder.read("out/admin/cluster.toml");
    for line in ["\"one.example:7000\"", "\"one.example:7001\"", "\"[::2]:7100\"", ":9471\""] {
        assert!(config.contains(line), "no {line} in {config}");
    }
}

#[test]
fn init_never_replaces_a_cluster_and_never_repeats_a_secret() {
    let (folder, other) = (Folder::new(), Folder::new());
    let secrets = |it: &Folder| ["out/router-1/keys.toml", "out/admin/ca.key"].map(|f| it.read(f));
    folder.run(INIT).unwrap();
    let first = secrets(&folder);
    folder.assert_refused(INIT, "already holds a cluster");
    folder.run(&format!("{INIT} --if-absent")).unwrap();
    assert_eq!(secrets(&folder), first);

    other.run(INIT).unwrap();
    assert!(secrets(&other).iter().all(|secret| !first.contains(secret)));
}

#[test]
fn init_refuses_a_layout_that_one_zone_can_stop() {
    let folder = Folder::new();
    for (storage, complaint) in [
        ("a=h1 a=h2 a=h3 a=h4 a=h5 a=h6", "losing zone \"a\" would leave 0 of 2"),
        ("a=h1 a=h2 a=h3 b=h4 b=h5 b=h6", "losing zone \"a\" would leave 2 of 4"),
        ("a=h1 b=h2 b=h3 c=h4", "losing zone \"b\" would leave 2 of 4"),
        ("a=h1 a=h1 b=h3 b=h4 c=h5 c=h6", "the address h1:7000 is taken"),
        ("h1 h2", "\"h1\" is not ZONE=HOST[:PORT]"),
        ("a=http://h1", "is not HOST or HOST:PORT"),
    ] {
        folder.assert_refused(
            &format!("init --router r --coordinator c --storage {storage}"),
            complaint,
        );
    }
    assert!(!folder.path("sextant-config").exists());
}
