//! Finds the programs that are installed with the plugin.

use crate::sys;
use std::path::PathBuf;

/// Returns `PREFIX/libexec/slurm-nsys` for a plugin in `PREFIX/lib/slurm-nsys`, or else the
/// default.
pub fn libexec() -> PathBuf {
    beside_plugin().unwrap_or_else(|| "/usr/libexec/slurm-nsys".into())
}

fn beside_plugin() -> Option<PathBuf> {
    let plugin = sys::plugin_path()?.canonicalize().ok()?;
    let directory = plugin.ancestors().nth(3)?.join("libexec/slurm-nsys");
    directory.is_dir().then_some(directory)
}
