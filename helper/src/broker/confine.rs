//! Confines the broker to the user nobody, two sockets, the fewest capabilities that work, and a
//! few system calls.

use crate::error::{Result, because};
use crate::privilege::{self, OPEN_EVENTS};
use crate::{child, sys};
use caps::Capability;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::Pid;
use seccompiler::{
    SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use slurm_nsys_protocol::perf::Allowed;
use slurm_nsys_protocol::sample::ParanoidLevel;
use std::os::fd::RawFd;

/// The system calls that are allowed with any arguments.
const CALLS: &[i64] = &[
    libc::SYS_perf_event_open,
    // These work on the sockets that the broker has or is sent.
    libc::SYS_ppoll,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_getsockopt,
    libc::SYS_getpeername,
    // These read files in /proc. Which call gets a file's owner depends on libc.
    libc::SYS_read,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_close,
    // These manage memory, resume a wait that the freezer interrupted, and exit.
    libc::SYS_brk,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_restart_syscall,
    libc::SYS_exit_group,
];
/// The system calls that are allowed only with certain arguments. Each row holds the call, the
/// index of an argument, a mask, and the value that the masked argument must have.
const LIMITED_CALLS: [(i64, u8, i32, u32); 3] = [
    (
        libc::SYS_openat,
        2,
        !(libc::O_CLOEXEC | libc::O_DIRECTORY | libc::O_PATH),
        0,
    ),
    (libc::SYS_mmap, 2, libc::PROT_EXEC, 0),
    (libc::SYS_ioctl, 1, !0, libc::TIOCOUTQ as u32),
];

/// Confines this process, and returns the names of the capabilities that it kept.
pub fn confine(parent: Pid, keep: [RawFd; 2], level: ParanoidLevel) -> Result<String> {
    let _ = nix::sys::prctl::set_name(c"slurm-nsys-perf");
    sys::close_descriptors_but(&keep).map_err(because("cannot close descriptors"))?;
    privilege::become_nobody(&OPEN_EVENTS)?;
    let capabilities = least_capabilities(parent, level)?;
    privilege::use_only(capabilities)?;
    child::die_with(parent)?;
    filter().map_err(because("cannot apply its seccomp filter"))?;
    Ok(capabilities
        .iter()
        .map(Capability::to_string)
        .collect::<Vec<_>>()
        .join(" and "))
}

/// Finds the smallest set of capabilities that can open an event. It tries each set on the parent,
/// which the kernel protects from us just as it does the job's processes.
///
/// Debian's level 3 does not honour CAP_PERFMON. CAP_SYS_PTRACE is also needed before Linux 5.9,
/// and where /proc hides processes.
fn least_capabilities(parent: Pid, level: ParanoidLevel) -> Result<&'static [Capability]> {
    use Capability::*;
    let sets: [&[_]; 4] = [
        &[CAP_PERFMON],
        &[CAP_PERFMON, CAP_SYS_PTRACE],
        &[CAP_SYS_ADMIN],
        &[CAP_SYS_ADMIN, CAP_SYS_PTRACE],
    ];
    let mut outcome = Errno::EACCES;
    for set in sets {
        privilege::try_out(set, &OPEN_EVENTS)?;
        let is_visible = || {
            nix::fcntl::open(
                format!("/proc/{parent}/status").as_str(),
                OFlag::O_RDONLY,
                Mode::empty(),
            )
        };
        match sys::perf_event_open(&Allowed::dummy(level), parent).and_then(|_| is_visible()) {
            Ok(_) => return Ok(set),
            Err(errno) => outcome = errno,
        }
    }
    Err(format!(
        "the kernel refuses perf events even to root: {}",
        outcome.desc()
    ))
}

fn filter() -> std::result::Result<(), seccompiler::Error> {
    let mut rules: Vec<(i64, Vec<SeccompRule>)> =
        CALLS.iter().map(|call| (*call, Vec::new())).collect();
    for (call, argument, mask, value) in LIMITED_CALLS {
        let masked = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
        let matches =
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value.into())?;
        rules.push((call, vec![SeccompRule::new(vec![matches])?]));
    }
    let (rules, machine) = (
        rules.into_iter().collect(),
        std::env::consts::ARCH.try_into()?,
    );
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        machine,
    )?;
    seccompiler::apply_filter(&seccompiler::BpfProgram::try_from(filter)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::fcntl::openat;
    use nix::sys::signal::Signal;
    use nix::sys::wait::{WaitStatus, waitpid};

    fn is_killed_for(work: fn()) -> bool {
        let Some(child) = sys::fork().unwrap() else {
            let _ = nix::sys::prctl::set_dumpable(false);
            sys::exit_now(filter().map_or(1, |()| (work(), 0).1));
        };
        match waitpid(child, None).unwrap() {
            WaitStatus::Exited(_, 0) => false,
            WaitStatus::Signaled(_, Signal::SIGSYS, _) => true,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_filter_lets_it_read_but_not_write_execute_connect_or_fork() {
        fn open(flags: OFlag) {
            let file = openat(nix::fcntl::AT_FDCWD, "/dev/null", flags, Mode::empty());
            std::mem::forget(file);
        }
        assert!(!is_killed_for(|| open(OFlag::O_RDONLY | OFlag::O_CLOEXEC)));
        let forbidden: [fn(); 6] = [
            || _ = nix::unistd::seteuid(0.into()),
            || open(OFlag::O_WRONLY),
            || open(OFlag::O_TRUNC),
            || _ = nix::unistd::execv(c"/none", &[c"none"]),
            || _ = std::os::unix::net::UnixDatagram::unbound(),
            || _ = sys::fork(),
        ];
        assert_eq!(forbidden.map(is_killed_for), [true; 6]);
    }
}
