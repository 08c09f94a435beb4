//! The system calls that nix lacks or cannot make safe. All of this crate's `unsafe` code is here.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::unistd::Pid;
use slurm_nsys_job::manifest::Exit;
use std::io::{self};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::{mem, ptr};

pub fn set_close_on_exec(fd: RawFd, close: bool) -> io::Result<()> {
    let flags = if close { libc::FD_CLOEXEC } else { 0 };
    // SAFETY: this changes only a flag, and fails on a closed descriptor.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, flags) })?;
    Ok(())
}

/// A set of the signals 1 to 64, as the kernel stores it. nix's sets leave out the real-time ones.
pub type SignalBits = u64;

/// Sets this thread's signal mask, and returns the earlier one.
pub fn swap_signal_mask(mask: SignalBits) -> SignalBits {
    let mut earlier: SignalBits = 0;
    // SAFETY: both pointers are to values of the size given.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const mask,
            &raw mut earlier,
            8,
        )
    };
    earlier
}

/// Sets a signal's action to `SIG_IGN` or `SIG_DFL`, or leaves it, and returns the earlier one.
/// libc would refuse signals 32 and 33, which a program can inherit as ignored too.
fn swap_action(signal: i32, action: Option<libc::sighandler_t>) -> libc::sighandler_t {
    // The kernel's struct holds the handler, then flags, a restorer and a mask.
    let (new, mut earlier) = (action.map(|action| [action, 0, 0, 0]), [libc::SIG_DFL; 4]);
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: both arrays are as large as that struct, and neither action runs any of our code.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut earlier, 8) };
    earlier[0]
}

pub fn ignored_signals() -> SignalBits {
    let ignored = |signal: &i32| swap_action(*signal, None) == libc::SIG_IGN;
    (1..=64)
        .filter(ignored)
        .fold(0, |bits, signal| bits | 1 << (signal - 1))
}

/// Ignores these signals and gives all others their default action.
pub fn set_ignored_signals(bits: SignalBits) {
    let now = ignored_signals();
    // Only the signals that differ are set, because setting a signal's action can discard a pending
    // one.
    for signal in (1..=64).filter(|signal| (bits ^ now) >> (signal - 1) & 1 == 1) {
        let action = if bits >> (signal - 1) & 1 == 1 {
            libc::SIG_IGN
        } else {
            libc::SIG_DFL
        };
        swap_action(signal, Some(action));
    }
}

/// Returns SIGCHLD its default action. If it were ignored, the kernel would discard our children's
/// statuses.
pub fn reset_sigchld() {
    swap_action(libc::SIGCHLD, Some(libc::SIG_DFL));
}

pub fn send_signal(pid: Pid, signal: i32) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// The end of a child, as `waitid` tells it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Ended {
    pub exit: Exit,
    pub dumped_core: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildState {
    Running,
    /// The child is a zombie, so its pid cannot be reused yet.
    Ended(Exit),
    /// Another thread has taken the child's status.
    Reaped,
}

pub fn child_state(child: Pid) -> ChildState {
    match wait_id(Some(child), false) {
        Ok(Some((_, ended))) => ChildState::Ended(ended.exit),
        Ok(None) => ChildState::Running,
        Err(_) => ChildState::Reaped,
    }
}

/// Returns the child `pid`, or any child, if it has ended. Without `reap` it stays a
/// zombie, so its pid is not reused. Unlike nix's, this copes with real-time signals.
pub fn ended_child(pid: Option<Pid>, reap: bool) -> Option<(Pid, Ended)> {
    wait_id(pid, reap).ok()?
}

fn wait_id(pid: Option<Pid>, reap: bool) -> nix::Result<Option<(Pid, Ended)>> {
    let (kind, id) = pid.map_or((libc::P_ALL, 0), |pid| {
        (libc::P_PID, pid.as_raw() as libc::id_t)
    });
    let flags = libc::WEXITED | libc::WNOHANG | if reap { 0 } else { libc::WNOWAIT };
    // SAFETY: `siginfo_t` is plain data. `waitid` fills the fields that are read, or leaves them 0.
    let (child, code, status) = unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        Errno::result(libc::waitid(kind, id, &mut info, flags))?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let exit = if code == libc::CLD_EXITED {
        Exit::Code(status)
    } else {
        Exit::Signal(status)
    };
    let ended = Ended {
        exit,
        dumped_core: code == libc::CLD_DUMPED,
    };
    Ok((child != 0).then_some((Pid::from_raw(child), ended)))
}

pub fn scheduling_policy() -> i32 {
    // SAFETY: this touches no memory.
    unsafe { libc::sched_getscheduler(0) }
}

/// This works for the policies that have no priority, and fails harmlessly for the others.
pub fn set_scheduling_policy(policy: i32) {
    // SAFETY: the parameter is valid for the call.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
}

/// Starts the command in a session of its own, with signals as a shell would leave
/// them, and lets it inherit `keep`.
pub fn spawn_detached(command: &mut Command, keep: &[RawFd]) -> io::Result<Child> {
    // After a failed exec, std panics if another thread has reaped the child first.
    nix::unistd::access(command.get_program(), nix::unistd::AccessFlags::X_OK)?;
    let keep = keep.to_vec();
    let set_up = move || {
        nix::unistd::setsid()?;
        set_ignored_signals(0);
        swap_signal_mask(0);
        // nsys 2022.4 often loses a wake-up, and spins for ever. It does so far less under this
        // policy, where a thread that is woken does not preempt its waker.
        if scheduling_policy() == libc::SCHED_OTHER {
            set_scheduling_policy(libc::SCHED_BATCH);
        }
        keep.iter().try_for_each(|fd| set_close_on_exec(*fd, false))
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(set_up) }.spawn()
}

/// Signals the calling thread, so that no other thread can read the signal first.
pub fn raise(signal: i32) {
    // SAFETY: `raise` touches no memory of ours.
    unsafe { libc::raise(signal) };
}
