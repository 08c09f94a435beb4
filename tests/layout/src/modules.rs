//! Parses a crate into its modules, and finds which modules each one uses.
//!
//! Paths are resolved through `crate`, `super`, `self`, `use` and re-exports, down to the module
//! that defines the name. A `pub use` alone is not a use, so a parent may declare and re-export
//! children that use its items. Test code is left out. A method call names no path, so it is not
//! seen.

use crate::source;
use anyhow::{Context, Result};
use proc_macro2::{Spacing, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility};

/// The segments of a Rust path. A module is known by its path from the crate root.
pub type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` brings into scope.
    imports: BTreeMap<String, Segments>,
    /// Every path that the module's own code mentions, as it is written.
    mentions: BTreeSet<Segments>,
    /// The modules that it declares, which have yet to be read.
    children: Vec<ItemMod>,
}

pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads the crate whose `lib.rs` or `main.rs` is `root`.
    pub fn read(root: &Path) -> Result<Crate> {
        let mut modules = Crate(BTreeMap::new());
        let directory = root.parent().context("the crate has no directory")?;
        modules.add(Vec::new(), &parse(root)?, directory)?;
        Ok(modules)
    }

    /// Adds a module and all below it. The files of its children are in `directory`.
    fn add(&mut self, name: Segments, items: &[Item], directory: &Path) -> Result<()> {
        let mut module = Module::default();
        for item in items {
            module.visit_item(item);
        }
        for child in std::mem::take(&mut module.children) {
            let directory = directory.join(child.ident.to_string());
            let items = match child.content {
                Some((_, items)) => items,
                None => parse(&file_of(&directory))?,
            };
            self.add(joined(&name, &child.ident), &items, &directory)?;
        }
        self.0.insert(name, module);
        Ok(())
    }

    /// Returns the other modules that each module uses.
    pub fn uses(&self) -> BTreeMap<Segments, BTreeSet<Segments>> {
        let mut uses = BTreeMap::new();
        for (name, module) in &self.0 {
            let used = module
                .mentions
                .iter()
                .filter_map(|path| self.resolve(name, path));
            uses.insert(name.clone(), used.filter(|other| other != name).collect());
        }
        uses
    }

    /// Returns the module that defines what `path` names in the module `from`. That is `from`
    /// itself for anything that is local or belongs to another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let (first, rest) = path.split_first()?;
        match first.as_str() {
            "crate" => return self.resolve(&[], rest),
            "self" => return self.resolve(from, rest),
            "super" => return self.resolve(from.split_last()?.1, rest),
            _ => {}
        }
        let child = joined(from, first);
        let is_child = self.0.contains_key(&child);
        match self.0[from].imports.get(first) {
            // A function can have the name of a module. Only a module has anything below it.
            _ if is_child && !rest.is_empty() => self.resolve(&child, rest),
            // In `use anyhow::anyhow`, the first segment is the crate and not the import itself.
            Some(target) if target[0] != *first || (is_child && target.len() > 1) => {
                self.resolve(from, &[target, rest].concat())
            }
            // The name of a module alone uses nothing. The paths that go through it do.
            _ if is_child => None,
            _ => Some(from.to_vec()),
        }
    }
}

fn joined(path: &[String], last: &impl ToString) -> Segments {
    [path, &[last.to_string()]].concat()
}

fn file_of(directory: &Path) -> PathBuf {
    let file = directory.with_extension("rs");
    if file.exists() {
        file
    } else {
        directory.join("mod.rs")
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let parsed = syn::parse_file(&source::read(file)?);
    Ok(parsed
        .with_context(|| format!("cannot parse {}", file.display()))?
        .items)
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_private: bool) {
        let (name, path) = match tree {
            UseTree::Path(tree) => {
                return self.add_use(&joined(prefix, &tree.ident), &tree.tree, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree, is_private);
                }
                return;
            }
            UseTree::Name(tree) if tree.ident == "self" => {
                (prefix.last().cloned(), prefix.to_vec())
            }
            UseTree::Name(tree) => (Some(tree.ident.to_string()), joined(prefix, &tree.ident)),
            UseTree::Rename(tree) => (Some(tree.rename.to_string()), joined(prefix, &tree.ident)),
            UseTree::Glob(_) => (None, joined(prefix, &"*")),
        };
        if is_private {
            self.mentions.insert(path.clone());
        }
        if let Some(name) = name {
            self.imports.insert(name, path);
        }
    }

    /// Finds the paths in a macro's arguments, which syn does not parse. A single name is skipped,
    /// since it may as well be a field or a variable.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut continues) = (Segments::new(), false);
        for token in tokens {
            match token {
                TokenTree::Punct(colon) if colon.as_char() == ':' => {
                    continues |= colon.spacing() == Spacing::Joint;
                    continue;
                }
                TokenTree::Ident(name) if continues && !path.is_empty() => {
                    path.push(name.to_string())
                }
                other => {
                    self.add_path(std::mem::take(&mut path));
                    match other {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.add_tokens(group.stream()),
                        _ => {}
                    }
                }
            }
            continues = false;
        }
        self.add_path(path);
    }

    fn add_path(&mut self, path: Segments) {
        if path.len() > 1 {
            self.mentions.insert(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if source::is_test(item) => {}
            Item::Mod(child) => self.children.push(child.clone()),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    /// The path in `pub(super)` is not a use of that module.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(
            path.segments
                .iter()
                .map(|segment| segment.ident.to_string())
                .collect(),
        );
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }
}
