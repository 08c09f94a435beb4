//! Runs the programs of an nsys install for the doctor, without privilege and without leaving
//! files.

use super::context::Context;
use super::probe::Failure;
use slurm_nsys_node::nsys::environment::for_nsys;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// Starts the programs of nsys, with a temporary directory as their HOME and TMPDIR.
pub struct Launcher<'a> {
    context: &'a Context,
    directory: Option<TempDir>,
    /// Root runs nsys as nobody, because nsys loads hundreds of files that were not checked, and
    /// because a user's view is what counts.
    drops_root: bool,
}

impl Launcher<'_> {
    pub fn new(context: &Context) -> Launcher<'_> {
        let drops_root =
            context.caller.is_root && !slurm_nsys_job::namespace::is_in_user_namespace();
        let own = (!context.caller.is_root).then(env::temp_dir);
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("nsys-doctor-")
            .permissions(fs::Permissions::from_mode(0o700));
        let directory = ["/tmp".into(), "/dev/shm".into()]
            .into_iter()
            .chain(own)
            .find_map(|base| builder.tempdir_in(base).ok());
        if let Some(directory) = directory.as_ref().filter(|_| drops_root) {
            let _ = std::os::unix::fs::lchown(directory, Some(NOBODY), Some(NOBODY));
        }
        Launcher {
            context,
            directory,
            drops_root,
        }
    }

    fn command(&self, program: &Path, arguments: &[&str]) -> Result<Command, Failure> {
        let mut command = self
            .context
            .caller
            .command(program)
            .map_err(Failure::Failed)?;
        let directory = self
            .directory
            .as_ref()
            .map_or(Path::new("/dev/null"), TempDir::path);
        if !self.context.caller.is_root {
            command.envs(for_nsys(&env::vars_os().collect(), directory));
        }
        if self.drops_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .env("TMPDIR", directory)
            .env("HOME", directory)
            .args(arguments);
        Ok(command)
    }

    pub fn ask(&self, program: &Path, arguments: &[&str]) -> Result<String, Failure> {
        self.context
            .clock
            .ask(&mut self.command(program, arguments)?)
    }

    /// Returns all that a program prints, whatever its exit status.
    pub fn complaint(&self, program: &Path, arguments: &[&str]) -> Result<String, Failure> {
        self.context
            .clock
            .complaint(&mut self.command(program, arguments)?)
    }

    /// Returns the dynamic loader's message if the program lacks a library.
    pub fn failure_to_load(&self, program: &Path) -> Option<String> {
        let mut command = self.command(program, &["--version"]).ok()?;
        self.context.clock.failure_to_load(&mut command)
    }
}
