//! Checks that a process may be profiled by the broker's owner.
//!
//! The broker's capability switches the kernel's own ptrace check off. Unlike the kernel, we cannot
//! check and open in one step, so [`Process::open`] has to guard against a change in between.

use crate::sys;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::stat::{Mode, fstat};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use slurm_nsys_protocol::perf::Allowed;
use slurm_nsys_protocol::sample::ParanoidLevel;
use slurm_nsys_protocol::step::StepCgroup;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

/// The most that is read of a file in /proc. `status` can list up to 65,536 groups.
const MAX_FILE: u64 = 1 << 20;

/// The user and the step that the broker serves.
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub step: StepCgroup,
}

/// A thread that belonged to the owner and was in the step when it was found.
pub struct Process<'a> {
    pid: Pid,
    /// The thread's directory in /proc. Unlike the pid, it never comes to refer to a later process.
    directory: OwnedFd,
    owner: &'a Owner,
}

impl<'a> Process<'a> {
    /// Returns `None` unless the thread exists and passes every check.
    pub fn find(pid: Pid, owner: &'a Owner) -> Option<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let directory = openat(
            AT_FDCWD,
            format!("/proc/{pid}").as_str(),
            flags,
            Mode::empty(),
        )
        .ok()?;
        let process = Process {
            pid,
            directory,
            owner,
        };
        process.check().map(|()| process)
    }

    /// Returns the text and the owner's uid of one of the thread's files in /proc.
    fn read(&self, name: &str) -> Option<(String, u32)> {
        let file = File::from(openat(&self.directory, name, OFlag::O_CLOEXEC, Mode::empty()).ok()?);
        let mut bytes = Vec::with_capacity(4096);
        (&file).take(MAX_FILE).read_to_end(&mut bytes).ok()?;
        Some((
            String::from_utf8_lossy(&bytes).into(),
            fstat(&file).ok()?.st_uid,
        ))
    }

    fn check(&self) -> Option<()> {
        let Owner { uid, gid, step } = self.owner;
        let (status, file_owner) = self.read("status")?;
        let field = |name| {
            status
                .split('\n')
                .find_map(|line| line.strip_prefix(name))
                .map(str::split_whitespace)
        };
        let all_are = |name, id: &u32| {
            field(name).is_some_and(|ids| ids.map(str::parse).eq([(); 4].map(|()| Ok(*id))))
        };
        // If a process is not dumpable, the kernel makes root the owner of its files.
        let is_owners = all_are("Uid:", uid) && all_are("Gid:", gid) && file_owner == *uid;
        // A process in a nested pid namespace would name its targets by numbers that mean others to
        // us.
        let counts_as_we_do = field("NSpid:")?.count() == 1;
        let is_plain = field("CapPrm:")?.eq(["0000000000000000"]) || self.is_root_only_of_itself();
        (is_owners && counts_as_we_do && is_plain && step.holds(&self.read("cgroup")?.0))
            .then_some(())
    }

    /// Returns whether the process's user namespace maps the owner's uid and no other, as in a
    /// rootless container. Capabilities there give no power over anyone else.
    fn is_root_only_of_itself(&self) -> bool {
        let only_owner = [&self.owner.uid.to_string(), "1"];
        self.read("uid_map")
            .is_some_and(|(map, _)| map.split_whitespace().skip(1).eq(only_owner))
    }

    /// Opens the event. Returns `None` if the thread is someone else's, or may have been meanwhile.
    ///
    /// Between two checks it could execute a setuid program, get the event, fork a child that
    /// inherits it, and execute a plain program again. But the kernel detaches all events from a
    /// process at such an exec. So a guard event that was attached before a good check, and is
    /// still attached after the open, proves that there was no such exec.
    pub fn open(&self, event: &Allowed) -> Option<Result<OwnedFd, Errno>> {
        let guard = sys::perf_event_open(&Allowed::dummy(ParanoidLevel(2)), self.pid).ok()?;
        // An event with no page mapped always polls as detached.
        let _page = sys::Page::map(&guard).ok()?;
        self.check()?;
        let opened = sys::perf_event_open(event, self.pid);
        self.check()?;
        let news = ppoll(
            &mut [PollFd::new(guard.as_fd(), PollFlags::empty())],
            Some(TimeSpec::new(0, 0)),
            None,
        );
        (news == Ok(0)).then_some(opened)
    }
}
