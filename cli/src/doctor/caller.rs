//! Finds out who runs the doctor and where, and decides which programs it may start for them.

use nix::unistd::geteuid;
use slurm_nsys_policy::decision::Subject;
use slurm_nsys_policy::trust::{self, Untrusted};
use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
/// The commands of Slurm and systemd get only these of a user's variables. Others, such as
/// SQUEUE_STATES, would change their answers.
const KEPT_VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF_SERVER", "SLURM_JWT"];

#[derive(Clone)]
pub struct Caller {
    pub subject: Subject,
    pub is_root: bool,
    /// The node's name in Slurm if that is known, and otherwise the short host name.
    pub node: String,
    /// The surrounding job. This is also set in the shell of salloc, which runs on none of the
    /// job's nodes.
    pub job: Option<u32>,
    /// This is true if slurmd started this process or one of its ancestors.
    pub is_in_step: bool,
}

impl Caller {
    pub fn find() -> nix::Result<Caller> {
        let (subject, node) = (
            Subject::caller()?,
            env::var("SLURMD_NODENAME")
                .ok()
                .filter(|name| !name.is_empty()),
        );
        Ok(Caller {
            is_root: geteuid().is_root(),
            job: env::var("SLURM_JOB_ID").ok().and_then(|id| id.parse().ok()),
            is_in_step: node.is_some(),
            node: node.unwrap_or_else(|| subject.host.split('.').next().unwrap_or_default().into()),
            subject,
        })
    }

    /// Checks that the caller may use a program, a library or a configuration file. Root uses none
    /// that anyone else could have changed.
    ///
    /// The caller must use the returned path, since a link in /proc can lead elsewhere than it
    /// says.
    pub fn may_use(&self, path: &Path) -> Result<PathBuf, Untrusted> {
        if self.is_root {
            trust::check_program(path)
        } else {
            Ok(path.into())
        }
    }

    /// Prepares a command with a minimal environment. Under `sudo -E`, root's environment and
    /// working directory may be a user's, so root's programs inherit neither.
    pub fn command(&self, program: &Path) -> Result<Command, String> {
        let checked = self
            .may_use(program)
            .map_err(|flaw| format!("root does not run {}, since {flaw}", program.display()))?;
        let mut command = Command::new(checked);
        command.arg0(program).env_clear();
        match self.is_root {
            true => command.env("PATH", ROOT_PATH).current_dir("/"),
            false => command.envs(
                KEPT_VARIABLES
                    .iter()
                    .filter_map(|name| Some((name, env::var_os(name)?))),
            ),
        };
        Ok(command)
    }
}

#[cfg(test)]
impl Caller {
    pub fn user() -> Caller {
        let subject = Subject {
            uid: 7,
            gids: vec![7],
            host: "n1".into(),
        };
        Caller {
            subject,
            is_root: false,
            node: "n1".into(),
            job: None,
            is_in_step: false,
        }
    }
}
