//! `sextant keys`: changes to a keys file where there is no editor, as in the image.
//!
//! The rest of the file keeps its comments and its order. A change is checked as the server would
//! check it before it replaces the file.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use sextant_router::{KeyEntry, TomlFile, parse_keys};

use crate::command_line::{KeysAction, KeysFlags};
use crate::process::{print, random_text, write_file};

pub fn run(KeysFlags { keys: path, action }: KeysFlags) -> Result<()> {
    match action {
        KeysAction::Show { id } => show(&path, &id),
        KeysAction::Add { id, access, tables } => {
            let old = path.exists().then(|| TomlFile::read(&path)).transpose()?;
            let (old, new) =
                (old.as_ref().map_or("", TomlFile::text), new_entry(&id, &access, tables)?);
            replace(&path, format!("{}\n\n{new}", old.trim_end()).trim_start())?;
            show(&path, &id)
        }
        KeysAction::Remove { id } => {
            let file = TomlFile::read(&path)?;
            let mut text = file.text().to_owned();
            text.replace_range(find(&file, &id)?.span, "");
            replace(&path, text.trim_start())
        }
    }
}

/// The text of a key with a random secret.
pub fn new_entry(id: &str, access: &str, tables: Option<Vec<String>>) -> Result<String> {
    #[derive(Serialize)]
    struct Entry<'a> {
        id: &'a str,
        secret: String,
        access: &'a str,
        tables: Option<Vec<String>>,
    }
    let entry = Entry { id, secret: random_text(40), access, tables };
    Ok(format!("[[key]]\n{}", toml::to_string(&entry)?))
}

fn find(file: &TomlFile, id: &str) -> Result<KeyEntry> {
    let entry = parse_keys(file)?.into_iter().find(|entry| entry.id == id);
    Ok(entry.ok_or_else(|| file.error(None, format!("has no key {id:?}")))?)
}

fn show(path: &Path, id: &str) -> Result<()> {
    let KeyEntry { id, secret, .. } = find(&TomlFile::read(path)?, id)?;
    // The lines are meant for a shell, and a secret that a person chose may hold anything.
    let plain = secret.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let secret = if plain { secret } else { format!("'{}'", secret.replace('\'', r"'\''")) };
    print(&format!("export AWS_ACCESS_KEY_ID={id}\nexport AWS_SECRET_ACCESS_KEY={secret}"))
}

fn replace(path: &Path, text: &str) -> Result<()> {
    parse_keys(&TomlFile::new(path, text.into())).context("the file is unchanged")?;
    write_file(path, text)
}
