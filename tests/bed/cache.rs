//! Downloads that outlive a run: root file systems, nsys, qemu, rpm, Julia, Apptainer and the
//! CUDA libraries.

use crate::mounts::MOUNT_POINT;
use crate::{Options, process};
use anyhow::{Context, Result};
use nix::fcntl::{Flock, FlockArg};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

const FETCH: &str = include_str!("fetch.sh");

/// The arguments of fetch.sh.
pub struct Part(&'static str, &'static str);

fn suite(options: &Options) -> &'static str {
    match options.slurm.as_str() {
        "22.05" => "bookworm",
        "24.11" => "trixie",
        _ => "sid",
    }
}

pub fn root(options: &Options) -> Part {
    Part("root", suite(options))
}

pub fn vm_image(options: &Options) -> Part {
    Part(if options.arm { "arm-vm" } else { "vm" }, suite(options))
}

pub fn qemu(options: &Options) -> Part {
    Part(if options.arm { "arm-qemu" } else { "qemu" }, "bookworm")
}

pub fn rpm(options: &Options) -> Option<Part> {
    (options.packages.is_some() && !options.vm).then(|| Part("rpm", suite(options)))
}

pub fn nsys(options: &Options) -> Part {
    match options.nsys.as_str() {
        _ if options.arm => Part("arm-debs", "trixie"),
        "2022.4" => Part("debs", "bookworm"),
        "2023.4" => Part("debs", "trixie"),
        "2024.3" => Part("conda", "2024.3"),
        "2025.1" => Part("conda", "2025.1"),
        "2025.3" => Part("conda", "2025.3"),
        _ => Part("conda", "2026.1"),
    }
}

pub fn tools(options: &Options) -> Option<Part> {
    (options.nsys == "2026.1" || options.cuda).then_some(Part("tools", "all"))
}

pub fn torch(options: &Options) -> Option<Part> {
    options.torch.then_some(Part("torch", "cpu"))
}

pub fn cuda(options: &Options) -> Option<Part> {
    options.cuda.then_some(Part("cuda", "12.9"))
}

/// Downloads whatever this cluster needs and the cache lacks.
pub fn fetch_all(options: &Options) -> Result<()> {
    let mut parts = vec![nsys(options)];
    // The x86-64 VM gets the root file system too, so that it can host a cluster of its own.
    parts.extend((!options.arm).then(|| root(options)));
    parts.extend(tools(options));
    parts.extend(cuda(options));
    parts.extend(torch(options));
    parts.extend(rpm(options));
    if options.vm {
        parts.extend([vm_image(options), qemu(options)]);
    }
    for part in parts {
        part.fetch(&options.cache)?;
    }
    Ok(fs::create_dir_all(options.cache.join(MOUNT_POINT))?)
}

pub fn lock(path: &Path) -> Result<Flock<File>> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno)?)
}

impl Part {
    /// The name ends in the script's revision, so that a changed recipe is fetched anew.
    pub fn path(&self, cache: &Path) -> PathBuf {
        let revision = FETCH
            .lines()
            .find_map(|line| line.strip_prefix("# Revision: "))
            .unwrap_or("0");
        cache.join(format!("{}-{}.{revision}", self.0, self.1))
    }

    /// Each part has its own lock and log, so that clusters download different parts side by side.
    fn fetch(&self, cache: &Path) -> Result<()> {
        let path = self.path(cache);
        if path.exists() {
            return Ok(());
        }
        fs::create_dir_all(cache)?;
        let _lock = lock(&path.with_extension("lock"))?;
        if !path.exists() {
            eprintln!(
                "cluster: downloading {} (once; about a minute)",
                path.display()
            );
            let log = path.with_extension("log");
            let mut fetch = Command::new("bash");
            fetch
                .args([
                    "-c",
                    &format!("exec >&2\n{FETCH}"),
                    "fetch.sh",
                    self.0,
                    self.1,
                ])
                .arg(&path);
            process::run(fetch.stderr(File::create(&log)?)).map_err(|_| {
                let text = fs::read_to_string(&log).unwrap_or_default();
                let lines: Vec<&str> = text.lines().collect();
                let end = lines[lines.len().saturating_sub(15)..].join("\n");
                anyhow::anyhow!("the download failed. The end of {}:\n{end}", log.display())
            })?;
        }
        Ok(())
    }
}
