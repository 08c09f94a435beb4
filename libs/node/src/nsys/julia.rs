//! Finds the releases of CUDA.jl and of its driver library in a Julia program's project.

use slurm_nsys_job::notice::{Code, Notice};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

const MAX_FILE: u64 = 16 << 20;
/// The package in which CUDA.jl ships a `libcuda` of its own.
const DRIVER_PACKAGE: &str = "CUDA_Driver_jll";

/// Finds the project as Julia does: by `--project`, else by `JULIA_PROJECT`, else the default
/// environment. `julia` is Julia's own arguments.
pub fn project(julia: &[String]) -> Option<PathBuf> {
    let flags = julia
        .iter()
        .take_while(|word| *word != "--" && !word.ends_with(".jl"));
    let given = flags
        .filter_map(|word| {
            Some(
                word.strip_prefix("--project")?
                    .strip_prefix('=')
                    .unwrap_or("@."),
            )
        })
        .last();
    let name = given
        .map(String::from)
        .or_else(|| env::var("JULIA_PROJECT").ok())
        .unwrap_or_default();
    let depot = env::var_os("JULIA_DEPOT_PATH").and_then(|list| env::split_paths(&list).next());
    let depot = depot
        .filter(|path| *path != PathBuf::new())
        .or_else(|| Some(env::home_dir()?.join(".julia")));
    match name.as_str() {
        "@." => env::current_dir()
            .ok()?
            .ancestors()
            .find(|directory| newest(directory, &["Project"]).is_some())
            .map(Into::into),
        "" => newest(&depot?.join("environments"), &["v1."]),
        shared if shared.starts_with('@') => Some(depot?.join("environments").join(&shared[1..])),
        file if file.ends_with(".toml") => crate::paths::absolute(file.as_ref())
            .parent()
            .map(Into::into),
        directory => Some(crate::paths::absolute(directory.as_ref())),
    }
}

/// Of entries for several releases of Julia, the one that was changed last is the likeliest to be
/// in use.
fn newest(directory: &Path, starts: &[&str]) -> Option<PathBuf> {
    let is_wanted = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_current =
            name.ends_with(".toml") || (name.starts_with("v1.") && entry.path().is_dir());
        is_current
            && starts
                .iter()
                .any(|start| name.trim_start_matches("Julia").starts_with(start))
    };
    let entries = fs::read_dir(directory).ok()?.flatten().filter(is_wanted);
    entries
        .max_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok())
        .map(|entry| entry.path())
}

fn parse(text: &str) -> Option<toml::Table> {
    text.trim_start_matches('\u{feff}').parse().ok()
}

fn read(file: &Path) -> Option<toml::Table> {
    file.metadata()
        .ok()
        .filter(|file| file.is_file() && file.len() <= MAX_FILE)?;
    parse(&fs::read_to_string(file).ok()?)
}

fn release_of(package: &str, manifest: &toml::Table) -> Option<Vec<u32>> {
    // Before Julia 1.7 the packages are at the top.
    let entry = manifest
        .get("deps")
        .and_then(|packages| packages.get(package))
        .or(manifest.get(package))?;
    let version = entry.get(0)?.get("version")?.as_str()?;
    version
        .split(['.', '-', '+'])
        .take(3)
        .map(|part| part.parse().ok())
        .collect()
}

fn needs_external(release: &[u32]) -> bool {
    (&[5, 0, 0][..]..=&[5, 3, 1][..]).contains(&release)
}

/// Finds the project that a command would use, if it starts Julia or `JULIA_PROJECT` is set.
pub fn project_of(command: &[OsString]) -> Option<PathBuf> {
    let words: Vec<String> = command
        .iter()
        .map(|word| word.to_string_lossy().into())
        .collect();
    let is_julia = |word: &String| {
        word.rsplit('/')
            .next()
            .is_some_and(|name| name == "julia" || name.starts_with("julia-"))
    };
    match words.iter().position(is_julia) {
        Some(at) => project(&words[at + 1..]),
        None => env::var_os("JULIA_PROJECT").and_then(|_| project(&[])),
    }
}

/// Returns the project's manifest, and the release of CUDA.jl in it.
pub fn cuda_of(project: &Path) -> Option<(PathBuf, Vec<u32>)> {
    let manifest = newest(project, &["Manifest"])?;
    let release = release_of("CUDA", &read(&manifest)?)?;
    Some((manifest, release))
}

/// Returns the version of the project's `CUDA_Driver_jll`, unless the user has told it to keep to
/// the node's driver.
pub fn own_driver(project: &Path) -> Option<Vec<u32>> {
    let version = release_of(DRIVER_PACKAGE, &read(&newest(project, &["Manifest"])?)?)?;
    let preference = |preferences: &toml::Table| {
        let value = preferences.get(DRIVER_PACKAGE)?.get("compat")?;
        value
            .as_str()
            .map(String::from)
            .or_else(|| Some(value.as_bool()?.to_string()))
    };
    // This is the package's own order: a preference overrides the variable.
    let setting = (newest(project, &["LocalPreferences"])
        .and_then(|file| preference(&read(&file)?)))
    .or_else(|| {
        preference(
            read(&newest(project, &["Project"])?)?
                .get("preferences")?
                .as_table()?,
        )
    })
    .or_else(|| env::var("JULIA_CUDA_USE_COMPAT").ok());
    (!matches!(setting.as_deref().map(str::trim), Some("false" | "0"))).then_some(version)
}

pub fn describe(manifest: &Path, release: &[u32]) -> String {
    format!(
        "{} has CUDA.jl {}",
        manifest.display(),
        release
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(".")
    )
}

pub fn clash(manifest: &Path, release: &[u32]) -> Option<Notice> {
    needs_external(release).then(|| {
        let found = describe(manifest, release);
        Notice::new(
            Code::JuliaProfilerClash,
            format!(
                "{found}, whose own profiler fails under nsys \
                 (CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)."
            ),
            "Write CUDA.@profile external=true, or update CUDA.jl to 5.3.2 or later.",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_are_read_and_only_5_0_to_5_3_1_need_external() {
        for (version, needs) in [
            ("4.4.1", false),
            ("5.0.0", true),
            ("5.3.1+0", true),
            ("5.3.2", false),
            ("5.10.0", false),
        ] {
            for table in ["deps.CUDA", "CUDA"] {
                let text = format!(
                    "\u{feff}[[{table}_Driver_jll]]\r\nversion = \
                     '5.1.0'\r\n[[{table}]]\r\nversion = '{version}'\r\n"
                );
                assert_eq!(
                    needs_external(&release_of("CUDA", &parse(&text).unwrap()).unwrap()),
                    needs,
                    "{version}"
                );
            }
        }
    }
}
