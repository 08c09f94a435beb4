//! `make test-gpu`: a real CUDA program under the runner. A machine with a GPU seldom has a Slurm
//! that may be changed, so the test does the plugin's part itself.

use crate::support::Rank;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use slurm_nsys_policy::handoff::{Handoff, MEMFD_NAME};
use slurm_nsys_policy::options::Opt;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

fn profile(folder: &Path, options: &[(Opt, &str)], program: &str) -> Rank {
    let programs = PathBuf::from(std::env::var_os("SLURM_NSYS_PROGRAMS").unwrap_or("/usr/libexec/slurm-nsys".into()));
    let ((lease, helpers_end), (mut ours, theirs)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let mut handoff = Handoff { node: "here".into(), lease_fd: Some(lease.as_raw_fd()), ..Handoff::default() };
    options.iter().for_each(|(opt, value)| handoff.options.set(*opt, value.as_bytes()));
    handoff.options.set(Opt::Output, b"reports");
    ours.write_all(&handoff.encode()).and_then(|()| ours.shutdown(std::net::Shutdown::Write)).unwrap();
    fcntl(&lease, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
    let prepared =
        Command::new(programs.join("prepare")).stdin(OwnedFd::from(theirs)).stdout(OwnedFd::from(helpers_end)).status();
    assert!(prepared.unwrap().success());
    let mut bytes = Vec::new();
    ours.read_to_end(&mut bytes).unwrap();

    let mut note = std::fs::File::from(memfd_create(MEMFD_NAME, MFdFlags::empty()).unwrap());
    let runner = std::fs::File::open(programs.join("task")).unwrap();
    fcntl(&runner, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
    note.write_all(&Handoff { runner_fd: runner.as_raw_fd(), ..Handoff::decode(&bytes) }.encode()).unwrap();
    let mut task = Command::new("timeout");
    assert!(
        task.args(["-k", "5", "300"])
            .arg(programs.join("task"))
            .arg(program)
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
    Rank::read(folder.join("reports/rank0000.json"))
}

fn build(source: &str, flags: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("app.c"), source).unwrap();
    assert!(
        Command::new("gcc")
            .args(["-o", "app", "app.c", "-ldl"])
            .args(flags)
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    folder
}

/// Runs in the cluster, so that all but the CUDA part is known to work.
#[test]
fn the_runner_works_without_slurm() {
    let _alone = crate::support::Site::alone();
    let folder = build(include_str!("../programs/ranges.c"), &["-I/opt/nsys/target-linux-x64/nvtx/include"]);
    let rank = profile(folder.path(), &[(Opt::Nsys, "nvtx"), (Opt::Sample, "none")], "./app");
    assert_eq!(rank.ranges_named("compute"), 5);
}

#[test]
#[ignore = "needs a GPU: make test-gpu"]
fn kernels_are_traced_in_a_whole_run_and_in_a_cuda_api_window() {
    for capture in ["all", "cuda-api"] {
        let folder = build(include_str!("../programs/kernel.c"), &[]);
        let rank = profile(folder.path(), &[(Opt::Nsys, "cuda"), (Opt::Capture, capture)], "./app");
        assert_eq!(rank.count("CUPTI_ACTIVITY_KIND_KERNEL join StringIds on id = shortName where value = 'spin'"), 100);
    }
}

#[test]
#[ignore = "needs a GPU: make test-gpu"]
fn gpu_metrics_are_in_the_report() {
    let folder = build(include_str!("../programs/kernel.c"), &[]);
    let rank = profile(folder.path(), &[(Opt::Nsys, "cuda"), (Opt::GpuMetrics, "")], "./app");
    assert!(!rank.manifest["granted"]["gpu_metrics"].as_array().unwrap().is_empty(), "{rank:#?}");
    assert!(rank.count("GPU_METRICS") > 0);
}
