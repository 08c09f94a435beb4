//! Reads source files, and tells tests from product code.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use syn::{Attribute, Ident, Item};

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Lists the files at or below `path`, except those that hold only tests.
pub fn product_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_test = name == "tests.rs" || name.ends_with("_tests.rs");
        return Ok(if is_test {
            Vec::new()
        } else {
            vec![path.into()]
        });
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        files.extend(product_files(&entry?.path())?);
    }
    Ok(files)
}

/// Returns whether an item is marked `#[cfg(test)]`.
pub fn is_test(item: &Item) -> bool {
    let attributes = match item {
        Item::Const(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(|attribute: &Attribute| {
        attribute.path().is_ident("cfg")
            && attribute
                .parse_args::<Ident>()
                .is_ok_and(|condition| condition == "test")
    })
}
