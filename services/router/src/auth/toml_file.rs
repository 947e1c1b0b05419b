//! A TOML file that a person wrote, and mistakes in it, each with its file, line and cause.
//!
//! An error never quotes its line, which may hold a secret.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

#[derive(Clone, PartialEq, Eq)]
pub struct TomlFile {
    path: PathBuf,
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    path: PathBuf,
    line: Option<usize>,
    cause: String,
}

impl TomlFile {
    /// For text that is yet to be saved at `path`.
    pub fn new(path: &Path, text: String) -> TomlFile {
        TomlFile { path: path.into(), text }
    }

    /// Reads UTF-8, or whatever a byte order mark announces: PowerShell writes UTF-16.
    pub fn read(path: &Path) -> Result<TomlFile, FileError> {
        let bytes = std::fs::read(path).map_err(|cause| FileError {
            path: path.into(),
            line: None,
            cause: format!("cannot be read: {cause}"),
        })?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = TomlFile::new(path, text.into_owned());
        match file.text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
            Some(at) => Err(file.error(Some(at..at), "this is not UTF-8; save the file as UTF-8")),
            None => Ok(file),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        toml::from_str(&self.text).map_err(|error| self.error(error.span(), error.message().trim()))
    }

    /// `span` counts bytes of [`TomlFile::text`].
    pub fn error(&self, span: Option<Range<usize>>, cause: impl fmt::Display) -> FileError {
        let line_at = |at| self.text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        let line = span.map(|span| line_at(span.start));
        FileError { path: self.path.clone(), line, cause: cause.to_string() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FileError { path, line, cause } = self;
        match line {
            Some(line) => write!(formatter, "{}:{line}: {cause}", path.display()),
            None => write!(formatter, "{}: {cause}", path.display()),
        }
    }
}
