//! Tells whether a file in scratch outlasts the job, and so whether the user can fetch it.

use serde::{Deserialize, Serialize};
use std::fs;
use std::path::Path;

/// Where the scratch directory is, which decides whether the user can fetch a file from it later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ScratchPlace {
    #[default]
    Node,
    /// In the task's container, where it may or may not be a mount of the node's.
    Container,
    /// In a directory that Slurm has made for the job, and deletes with it.
    Job,
    /// In a mount namespace that has ended. Only the sweeper can still read it.
    Gone,
}

impl ScratchPlace {
    /// Tells whether scratch is in one of the job's private directories, which
    /// `job_container/tmpfs` and `namespace/linux` mount from a directory named `.JOB`, or anew.
    pub fn of(scratch: &Path, job: u32, has_own_mounts: bool) -> ScratchPlace {
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        ScratchPlace::by_mounts(&mounts, scratch, job, has_own_mounts)
    }

    fn by_mounts(mounts: &str, scratch: &Path, job: u32, has_own_mounts: bool) -> ScratchPlace {
        // The fourth and the fifth field of a line say what is mounted, and where.
        let mounts = mounts.lines().filter_map(|line| {
            let mut fields = line.split(' ').skip(3).map(Path::new);
            fields.next().zip(fields.next())
        });
        let of_job = format!(".{job}");
        let is_of_job = |source: &Path| source.iter().any(|part| *part == *of_job);
        let has_own_mounts = has_own_mounts || mounts.clone().any(|(source, _)| is_of_job(source));
        let above_scratch = mounts.filter(|(_, place)| scratch.starts_with(place));
        match above_scratch.max_by_key(|(_, place)| place.as_os_str().len()) {
            Some((source, _)) if is_of_job(source) => ScratchPlace::Job,
            Some((_, place))
                if has_own_mounts
                    && ["/tmp", "/dev/shm"]
                        .iter()
                        .any(|usual| place == Path::new(usual)) =>
            {
                ScratchPlace::Job
            }
            _ => ScratchPlace::Node,
        }
    }
    /// Says what becomes of a file there that could not be saved.
    pub fn advice(self, file: &Path) -> String {
        let file = file.display();
        match self {
            ScratchPlace::Node => format!("Fetch {file} and any file beside it from this node."),
            ScratchPlace::Job => format!(
                "{file} is in the job's private directory, and is lost when the job ends. Copy it \
                 from a later step of this job, or choose another directory with --nsys-output."
            ),
            ScratchPlace::Container => format!(
                "{file} is in the container, and is lost with it unless the node's directory is \
                 mounted there. Choose another directory with --nsys-output."
            ),
            ScratchPlace::Gone => {
                "The capture was in a directory that only the task could reach. Choose another \
                directory with --nsys-output."
                    .into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_that_slurm_has_mounted_for_this_job_is_private() {
        let mounts = "1 0 8:1 / / rw\n2 1 8:2 / /local rw\n3 1 8:2 /jobs/7/.7/_tmp /tmp rw\n4 1 0:9 / /dev/shm rw";
        let is_private = |job, scratch: &str| {
            ScratchPlace::by_mounts(mounts, scratch.as_ref(), job, false) == ScratchPlace::Job
        };
        assert!(is_private(7, "/tmp/a") && is_private(7, "/dev/shm/a"));
        assert!(
            !is_private(7, "/local/a") && !is_private(8, "/tmp/a") && !is_private(8, "/dev/shm/a")
        );
    }
}
