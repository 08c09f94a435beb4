//! Changes to the whole cluster. A test that makes one runs alone.

use super::{Output, PATIENCE};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub const POLICY: &str = "/etc/slurm-nsys/policy.toml";
pub const PLUGSTACK: &str = "/etc/slurm/plugstack.conf.d/nsys.conf";

static CLUSTER: LazyLock<RwLock<()>> = LazyLock::new(|| {
    if nsys_hangs_when_it_samples() {
        as_root("echo 3 | tee /nodes/n?/paranoid").exits(0);
    }
    RwLock::new(())
});

/// At random, so the suite keeps it from sampling.
pub fn nsys_hangs_when_it_samples() -> bool {
    as_root("nsys --version").stdout.contains(" 2022.")
}

pub(super) fn share() -> RwLockReadGuard<'static, ()> {
    CLUSTER.read().unwrap_or_else(PoisonError::into_inner)
}

type Saved = (Vec<u8>, fs::Permissions);

/// Dropping it puts back the files that it changed.
pub struct Site {
    earlier: Vec<(PathBuf, Option<Saved>)>,
    _alone: RwLockWriteGuard<'static, ()>,
}

impl Site {
    pub fn alone() -> Site {
        Site {
            earlier: Vec::new(),
            _alone: CLUSTER.write().unwrap_or_else(PoisonError::into_inner),
        }
    }

    /// Call it before changing a file in some other way than `write`.
    pub fn remember(&mut self, path: &str) {
        let earlier = fs::read(path)
            .ok()
            .zip(fs::metadata(path).ok().map(|file| file.permissions()));
        self.earlier.push((path.into(), earlier));
    }

    pub fn write(&mut self, path: &str, content: impl AsRef<[u8]>) {
        self.remember(path);
        fs::write(path, content).unwrap();
    }

    /// Runs a script as root.
    pub fn sh(&self, script: &str) -> Output {
        as_root(script)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for (path, earlier) in self.earlier.drain(..).rev() {
            let _ = match earlier {
                Some((content, mode)) => {
                    fs::write(&path, content).and_then(|()| fs::set_permissions(&path, mode))
                }
                None => fs::remove_file(path),
            };
        }
    }
}

pub(super) fn as_root(script: &str) -> Output {
    Output::new(
        script,
        Command::new("timeout")
            .args([
                "-k",
                "5",
                &PATIENCE.as_secs().to_string(),
                "bash",
                "-c",
                script,
            ])
            .output()
            .unwrap(),
    )
}

#[track_caller]
pub fn assert_nodes_are_healthy() {
    as_root("sinfo --noheader --list-reasons")
        .exits(0)
        .prints("");
}
