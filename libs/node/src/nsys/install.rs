//! Finds installs of nsys and their importers, by the request, the policy and PATH.

use crate::paths::{absolute, is_executable, on_path, without_repeats};
use slurm_nsys_job::manifest::Manifest;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::NsysChoice;
use slurm_nsys_policy::file::{self, Install, Policy};
use slurm_nsys_policy::trust;
use slurm_nsys_protocol::gpu::ComputeCapability;
use slurm_nsys_protocol::text::{clean, quote, unknown};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub const IMPORTER: &str = "QdstrmImporter";

fn locate(install: &Install) -> Option<PathBuf> {
    match &install.path {
        Some(path) => Some(path.path().to_owned()).filter(|path| is_executable(path)),
        None => on_path("nsys"),
    }
}

/// Finds the nsys that the user or the policy wants. `capability` is that of the oldest GPU that
/// the task can open.
pub fn choose(
    wanted: &NsysChoice,
    installs: &[Install],
    capability: Option<ComputeCapability>,
    node: &str,
) -> Result<PathBuf, Notice> {
    match wanted {
        NsysChoice::Path(path) => {
            let path = absolute(path.as_ref());
            // The user may name an install's directory instead of its program.
            let mut candidates =
                [path.clone(), path.join("bin/nsys"), path.join("nsys")].into_iter();
            candidates.find(|path| is_executable(path)).ok_or_else(|| {
                Notice::new(
                    Code::NsysNotFound,
                    format!("{} is not an executable file on {node}.", path.display()),
                    "Check --nsys-use.",
                )
            })
        }
        NsysChoice::Name(name) => {
            let names: Vec<&str> = installs
                .iter()
                .filter_map(|install| install.name.as_deref())
                .collect();
            let is_it = |install: &&Install| {
                install
                    .name
                    .as_ref()
                    .is_some_and(|own| own.eq_ignore_ascii_case(name))
            };
            match installs.iter().find(is_it) {
                Some(install) => locate(install).ok_or_else(|| {
                    Notice::new(
                        Code::NsysNotFound,
                        format!("the nsys named {} is missing on {node}.", quote(name)),
                        "Tell your operators.",
                    )
                }),
                None if names.is_empty() => Err(Notice::new(
                    Code::NsysNotFound,
                    format!(
                        "--nsys-use: this site names no installs, so {} is unknown.",
                        quote(name)
                    ),
                    "Give the path of nsys, with a / in it.",
                )),
                None => Err(Notice::new(
                    Code::NsysNotFound,
                    format!("--nsys-use: {}", unknown("install", name, &names)),
                    "",
                )),
            }
        }
        NsysChoice::FirstThatFits if installs.is_empty() => on_path("nsys").ok_or_else(|| {
            Notice::new(
                Code::NsysNotFound,
                format!("nsys is not on the job's PATH on {node}."),
                "Load its module, or pass --nsys-use=PATH.",
            )
        }),
        NsysChoice::FirstThatFits => {
            let fits = |install: &&Install| {
                capability.is_none() || install.min_compute_capability <= capability
            };
            installs
                .iter()
                .filter(fits)
                .find_map(locate)
                .ok_or_else(|| {
                    let what = if installs.iter().find_map(locate).is_some() {
                        "fits the GPUs"
                    } else {
                        "is installed"
                    };
                    Notice::new(
                        Code::NsysNotFound,
                        format!("no nsys that the policy lists {what} on {node}."),
                        "Tell your operators, or pass --nsys-use=PATH.",
                    )
                })
        }
    }
}

/// Finds the importer that belongs to this nsys. nsys itself looks in one place only, and Debian,
/// for one, puts it elsewhere.
pub fn importer(nsys: &Path) -> Option<PathBuf> {
    let nsys = nsys.canonicalize().ok()?;
    let roots = nsys
        .ancestors()
        .skip(2)
        .take(2)
        .chain([Path::new("/usr/lib/nsight-systems")]);
    let is_for_hosts = |directory: &PathBuf| {
        directory
            .file_name()
            .and_then(|name| name.to_str())
            .is_some_and(|name| name.starts_with("host") || name.starts_with("linux-"))
    };
    let directories = roots
        .flat_map(|root| root.read_dir().into_iter().flatten().flatten())
        .map(|entry| entry.path());
    let mut files = directories
        .filter(is_for_hosts)
        .map(|directory| directory.join(IMPORTER));
    files
        .find(|path| is_executable(path))
        .or_else(|| on_path(IMPORTER))
}

/// Finds the nsys of the install that this importer belongs to, where the two are laid out as
/// NVIDIA does it.
pub fn nsys_beside(importer: &Path) -> Option<PathBuf> {
    let directories = importer
        .canonicalize()
        .ok()?
        .ancestors()
        .nth(2)?
        .read_dir()
        .ok()?
        .flatten();
    let is_for_targets = |directory: &std::fs::DirEntry| {
        directory
            .file_name()
            .as_encoded_bytes()
            .starts_with(b"target-")
    };
    directories
        .filter(is_for_targets)
        .map(|directory| directory.path().join("nsys"))
        .find(|path| is_executable(path))
}

/// Returns the site's policy, or the default one if there is none that can be used.
pub fn site_policy() -> Policy {
    file::read_installed()
        .ok()
        .flatten()
        .and_then(|text| Policy::parse(&text).ok())
        .unwrap_or_default()
}

/// Lists the installs that may convert and export reports after the job, most preferred first.
///
/// A manifest may come from anyone, so the nsys that it names counts only if root alone can have
/// put it there.
pub fn for_reading<'a>(
    wanted: Option<&str>,
    manifests: impl IntoIterator<Item = &'a Manifest>,
) -> anyhow::Result<Vec<PathBuf>> {
    let policy = site_policy();
    let choose = |wanted: &NsysChoice, installs| choose(wanted, installs, None, "this host");
    if let Some(text) = wanted {
        let wanted = if text.contains('/') {
            NsysChoice::Path(text.into())
        } else {
            NsysChoice::Name(text.into())
        };
        let chosen =
            choose(&wanted, &policy.installs).map_err(|reason| clean(&String::from(reason), 1000));
        return Ok(vec![chosen.map_err(anyhow::Error::msg)?]);
    }
    let listed = policy
        .installs
        .chunks(1)
        .filter_map(|one| choose(&NsysChoice::FirstThatFits, one).ok());
    let named: BTreeSet<&Path> = manifests
        .into_iter()
        .filter_map(|manifest| Some(Path::new(&manifest.nsys.as_ref()?.path)))
        .collect();
    let trusted = named
        .into_iter()
        .filter_map(|path| trust::check_program(path).ok());
    let trusted = trusted.filter(|nsys| {
        nsys.ends_with("nsys")
            && importer(nsys).is_none_or(|importer| trust::check_program(&importer).is_ok())
    });
    Ok(without_repeats(
        listed.chain(on_path("nsys")).chain(trusted),
    ))
}
