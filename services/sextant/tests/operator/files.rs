//! The keys file and the configuration, as people write them.

use std::sync::Arc;

use sextant_router::{Keys, KeysWatcher};

use crate::folder::Folder;

const KEYS: &str = r#"# The shop.
[[key]]
id = "app"
secret = "hunter2"
access = "write"
tables = ["orders*"]
"#;

/// Its second storage node starts on line 15.
fn config() -> String {
    let mut text = String::from(
        "cluster = \"test\"\npartitions = 12\non_conflict = \"wait\"\n[[coordinator]]\nid = 9\n\
         name = \"coordinator\"\naddress = \"localhost:9\"\n\n",
    );
    for (id, zone) in (1..).zip("aabbcc".chars()) {
        text += &format!(
            "[[storage]]\nid = {id}\nname = \"s{id}\"\nzone = \"{zone}\"\naddress = \"127.0.0.1:{id}\"\n\n"
        );
    }
    text
}

/// As Notepad and PowerShell save it.
fn windows_forms(text: &str) -> [Vec<u8>; 3] {
    let crlf = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [crlf.into(), marked.into(), utf16]
}

#[test]
fn a_mistake_in_the_keys_file_is_told_by_file_line_and_cause_without_the_secret() {
    let folder = Folder::new();
    let twice = format!("[\"orders*\"]\n{KEYS}");
    for (right, wrong, complaint) in [
        ("tables", "table", "keys.toml:6: unknown field `table`"),
        ("\"write\"", "\"root\"", "keys.toml:5: access is \"read\", \"write\" or \"admin\""),
        ("access = \"write\"\n", "", "keys.toml:2: missing field `access`"),
        ("\"hunter2\"", "hunter2", "keys.toml:4: "),
        ("\"hunter2\"", "\"hunter2", "keys.toml:4: "),
        ("\"hunter2\"", "[\"hunter2\"]", "keys.toml:4: a secret is text in quotes"),
        ("\"hunter2\"", "\"\"", "keys.toml:4: a secret is text in quotes, and is not empty"),
        ("\"app\"", "\"my/app\"", "keys.toml:3: an id is made of"),
        ("\"orders*\"", "\"orders, carts\"", "keys.toml:6: a table pattern is made of"),
        ("[\"orders*\"]", "\"orders*\"", "keys.toml:6: invalid type"),
        ("[\"orders*\"]", &twice, "keys.toml:9: the id \"app\" is taken"),
        ("[[key]]", "[[keys]]", "keys.toml:2: unknown field `keys`"),
        (KEYS, "\n", "keys.toml: has no [[key]]"),
    ] {
        let text = KEYS.replace(right, wrong);
        for form in [text.clone().into_bytes()].into_iter().chain(windows_forms(&text)) {
            folder.write("keys.toml", form);
            let said =
                folder.assert_refused("serve --listen 127.0.0.1:0 --keys keys.toml", complaint);
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
    folder.write("keys.toml", [KEYS.as_bytes(), b"# caf\xe9\n"].concat());
    folder.assert_refused("keys show app", "keys.toml:7: this is not UTF-8");
    assert!(!folder.path("sextant-data").exists());
}

#[test]
fn a_mistake_in_the_configuration_is_told_by_file_line_and_cause() {
    let folder = Folder::new();
    for (right, wrong, complaint) in [
        ("partitions = 12", "partitions = 0", "c.toml:2: partitions is from 1 to"),
        ("partitions = 12", "partitions = \"12\"", "c.toml:2: invalid type"),
        ("\"wait\"", "\"retry\"", "c.toml:3: expected \"wait\" or \"cancel\""),
        ("id = 2", "id = 1", "c.toml:16: the id 1 is taken"),
        ("id = 2", "id = 0", "c.toml:16: ids start at 1"),
        ("id = 2", "number = 2", "c.toml:16: unknown field `number`"),
        ("\"s2\"", "\"s1\"", "c.toml:17: the name \"s1\" is taken"),
        ("\"s2\"", "\"../s2\"", "c.toml:17: \"../s2\" will not do"),
        ("\"s2\"\nzone = \"a\"", "\"s2\"", "c.toml:17: a storage node needs a zone"),
        ("127.0.0.1:2", "127.0.0.1", "c.toml:19: \"127.0.0.1\" is not HOST:PORT"),
        ("127.0.0.1:2", "127.0.0.1:1", "c.toml:19: the address 127.0.0.1:1 is taken"),
        ("127.0.0.1:2", "db.example:2", "c.toml:19: s2 is beyond loopback, which needs mutual TLS"),
        (":2\"", ":2\"\nlisten = \"0.0.0.0:2\"", "c.toml:19: s2 is beyond loopback"),
        ("zone = \"c\"", "zone = \"b\"", "c.toml:11: losing zone \"a\" would leave 2 of 4"),
    ] {
        folder.write("c.toml", config().replace(right, wrong));
        folder.assert_refused("storage --config c.toml --name nobody", complaint);
    }
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let folder = Folder::new();
    let keys = windows_forms(&KEYS.replace("write", "Write"));
    for (keys, config) in keys.into_iter().zip(windows_forms(&config())) {
        folder.write("keys.toml", keys);
        assert_eq!(
            folder.run("keys show app").unwrap(),
            "export AWS_ACCESS_KEY_ID=app\nexport AWS_SECRET_ACCESS_KEY=hunter2\n"
        );
        folder.write("c.toml", config);
        let names = r#"it has ["s1", "s2", "s3", "s4", "s5", "s6"]"#;
        folder.assert_refused("storage --config c.toml --name nobody", names);
    }
}

#[test]
fn keys_are_added_and_removed_and_the_rest_of_the_file_is_kept() {
    let folder = Folder::new();
    folder.write("keys.toml", KEYS);
    let added = folder.run("keys add reports --access read --tables a*,b").unwrap();
    assert_eq!(folder.run("keys show reports").unwrap(), added);
    assert!(folder.read("keys.toml").contains("access = \"read\"\ntables = [\"a*\", \"b\"]"));

    let before = folder.read("keys.toml");
    folder.assert_refused("keys add app --access admin", "the id \"app\" is taken");
    assert_eq!(folder.read("keys.toml"), before);

    folder.run("keys remove reports").unwrap();
    assert_eq!(folder.read("keys.toml").trim_end(), KEYS.trim_end());
    folder.assert_refused("keys remove app", "nobody could use the server");
}

#[test]
fn a_keys_file_that_is_caught_half_saved_is_not_adopted() {
    let folder = Folder::new();
    folder.write("keys.toml", KEYS);
    let mut watcher = KeysWatcher::new(Arc::new(Keys::load(&folder.path("keys.toml")).unwrap()));
    let valid_but_wider = &KEYS[..KEYS.find("tables").unwrap()];
    let whole = format!("{KEYS}{}", KEYS.replace("app", "second"));
    for (text, adopted) in
        [("", None), (valid_but_wider, None), (&whole, None), (&whole, Some(Ok(2))), (&whole, None)]
    {
        folder.write("keys.toml", text);
        assert_eq!(watcher.check(), adopted);
    }
}
