//! Who runs the command and where, and which programs may be started for them.

use nix::unistd::geteuid;
use slurm_nsys_policy::decision::Subject;
use slurm_nsys_policy::trust::{self, Untrusted};
use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOTS_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
/// What the commands of Slurm and systemd need of a user's environment. Others, such as
/// SQUEUE_STATES, change their answers.
const KEPT: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF_SERVER", "SLURM_JWT"];

#[derive(Clone)]
pub struct Caller {
    pub subject: Subject,
    pub is_root: bool,
    /// As Slurm names it, if that is known.
    pub node: String,
    /// Also in the shell of salloc, which is on no node of the job.
    pub job: Option<u32>,
    /// slurmd started this process, or one above it.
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

    /// Root uses no program, library or configuration that anyone else could have changed.
    /// It must use the path that it gets back: a link in /proc can lead elsewhere than it says.
    pub fn may_use(&self, path: &Path) -> Result<PathBuf, Untrusted> {
        if self.is_root {
            trust::check_program(path)
        } else {
            Ok(path.into())
        }
    }

    /// Root's environment and folder may be a user's, as under `sudo -E`, so its programs get
    /// neither.
    pub fn command(&self, program: &Path) -> Result<Command, String> {
        let checked = self
            .may_use(program)
            .map_err(|flaw| format!("root does not run {}, since {flaw}", program.display()))?;
        let mut command = Command::new(checked);
        command.arg0(program).env_clear();
        match self.is_root {
            true => command.env("PATH", ROOTS_PATH).current_dir("/"),
            false => command.envs(
                KEPT.iter()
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
