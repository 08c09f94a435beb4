//! Finds the Slurm release to build for. Slurm loads a plugin only if the two match.

use std::{env, fs, path::Path};

const HEADERS: [&str; 2] = [
    "/usr/include/slurm/slurm_version.h",
    "/usr/local/include/slurm/slurm_version.h",
];

fn from_text(text: &str) -> Option<u32> {
    let mut parts = text.trim().split('.').map(str::parse::<u8>);
    let (major, minor) = (parts.next()?.ok()?, parts.next()?.ok()?);
    Some(u32::from(major) << 16 | u32::from(minor) << 8)
}

fn from_header(path: &str) -> Option<u32> {
    let header = fs::read_to_string(path).ok()?;
    println!("cargo::rerun-if-changed={path}");
    let value = header
        .lines()
        .find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER"))?;
    u32::from_str_radix(value.trim().strip_prefix("0x")?, 16).ok()
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn version() -> Result<u32, String> {
    let header = setting("SLURM_HEADER");
    let found = match (setting("SLURM_VERSION"), header) {
        (Some(text), _) => from_text(&text).ok_or(format!(
            "SLURM_VERSION={text} is not a Slurm release. Write it as 24.11."
        )),
        (None, Some(path)) => from_header(&path).ok_or(format!("{path} holds no Slurm version.")),
        (None, None) => match HEADERS.into_iter().find_map(from_header) {
            Some(version) => Ok(version),
            // Checks and unit tests need no Slurm. No Slurm would load the result.
            None if env::var("PROFILE").as_deref() != Ok("release") => return Ok(0),
            None => Err(
                "Slurm's header was not found. Install libslurm-dev or slurm-devel, \
                or name the release, as in: make SLURM_VERSION=24.11"
                    .into(),
            ),
        },
    }?;
    if found < 0x16_05_00 {
        return Err("slurm-nsys needs Slurm 22.05 or later.".into());
    }
    Ok(found)
}

fn main() -> std::io::Result<()> {
    // Slurm unloads plugins, which would leave thread-local destructors dangling.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    match version() {
        Ok(version) => {
            let directory = env::var_os("OUT_DIR").unwrap_or_default();
            fs::write(
                Path::new(&directory).join("slurm_version.rs"),
                version.to_string(),
            )?;
        }
        Err(reason) => println!("cargo::error={reason}"),
    }
    Ok(())
}
