//! Finds out from `/proc` whether a signal would kill a process.

use nix::unistd::Pid;
use slurm_nsys_node::procfs;
use slurm_nsys_node::procfs::pids_in;
use std::time::Duration;
use std::{fs, thread};

/// A thread's signal mask changes all the time: a shell blocks signals while it forks, and a thread
/// that wakes from `sigwait` has them unblocked until it runs. So the masks are read several times.
const LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
enum Disposition {
    /// The process catches the signal, ignores it, or waits for it in `sigwait`.
    Handled,
    /// No thread can receive the signal now. A process that reads it from a signalfd looks like
    /// this.
    Blocked,
    Default,
}

/// Returns whether the default action of this signal ends a process.
pub fn kills_by_default(signal: i32) -> bool {
    use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    ![
        SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH,
    ]
    .contains(&signal)
}

/// Returns whether the process would die of the signal without running any more of its own code.
///
/// The answer is immediate for a process that handles the signal, and takes up to 100 ms for
/// others.
pub fn would_kill(process: Pid, signal: i32) -> bool {
    if !kills_by_default(signal) {
        return false;
    }
    let mut times_blocked = 0;
    for _ in 0..LOOKS {
        match disposition(process, signal) {
            Disposition::Handled => return false,
            Disposition::Blocked => times_blocked += 1,
            Disposition::Default => {}
        }
        if times_blocked == LOOKS / 2 {
            return false;
        }
        thread::sleep(BETWEEN_LOOKS);
    }
    true
}

fn disposition(process: Pid, signal: i32) -> Disposition {
    let mut found = Disposition::Blocked;
    for thread in pids_in(&format!("/proc/{process}/task")) {
        let read = |file: &str| {
            let bytes =
                fs::read(format!("/proc/{process}/task/{thread}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let status = read("status");
        let is_in = |set: &str| {
            let bits = procfs::field(&status, set)
                .and_then(|digits| u128::from_str_radix(digits, 16).ok());
            bits.is_some_and(|bits| bits >> (signal - 1) & 1 == 1)
        };
        if is_in("SigCgt:") || is_in("SigIgn:") {
            return Disposition::Handled;
        }
        // A thread that is stopped or has ended receives nothing.
        let is_alive = procfs::field(&status, "State:")
            .is_some_and(|state| state.starts_with(['R', 'S', 'D']));
        if !is_alive || is_in("SigBlk:") {
            continue;
        }
        // The kernel unblocks the signals that a thread waits for, as Julia's signal thread does.
        // Either file may be of no use: `syscall` needs the right to trace, and `wchan` needs the
        // kernel's symbols.
        let is_waiting = read("syscall").starts_with(&format!("{} ", libc::SYS_rt_sigtimedwait))
            || read("wchan").contains("sigtimedwait");
        if is_waiting && !julia_dies_of(process, signal) {
            return Disposition::Handled;
        }
        found = Disposition::Default;
    }
    found
}

/// Julia's runtime takes these two signals only to print its stacks and die of them. It runs no
/// exit handler of a C library on the way, and a Julia program cannot catch them.
fn julia_dies_of(process: Pid, signal: i32) -> bool {
    let libraries = || {
        String::from_utf8_lossy(&fs::read(format!("/proc/{process}/maps")).unwrap_or_default())
            .into_owned()
    };
    [libc::SIGTERM, libc::SIGQUIT].contains(&signal) && libraries().contains("/libjulia")
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::{SIGCONT, SIGINT, SIGTERM, SIGUSR1};
    use std::io::Read;
    use std::process::{Command, Stdio};

    /// Runs `setup` in Python, and asks about each signal while that process sleeps.
    fn would_kill_python(setup: &str, signals: &[i32]) -> Vec<bool> {
        let script = format!(
            "from signal import *; import threading, time\n\
             for number in SIGINT, SIGTERM, SIGUSR1: signal(number, SIG_DFL)\n\
             {setup}\nprint(flush=True); time.sleep(300)"
        );
        let mut python = Command::new("python3")
            .args(["-c", &script])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        python.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let answers = signals
            .iter()
            .map(|signal| would_kill(Pid::from_raw(python.id() as i32), *signal))
            .collect();
        python.kill().and_then(|()| python.wait()).unwrap();
        answers
    }

    #[test]
    fn only_a_signal_that_is_left_to_a_fatal_default_would_kill() {
        let setup = "signal(SIGINT, print); signal(SIGUSR1, SIG_IGN)";
        let signals = [SIGTERM, libc::SIGRTMIN(), SIGINT, SIGUSR1, SIGCONT];
        assert_eq!(
            would_kill_python(setup, &signals),
            [true, true, false, false, false]
        );
    }

    #[test]
    fn a_blocked_signal_would_kill_only_if_another_thread_leaves_it_unblocked() {
        let block = "pthread_sigmask(SIG_BLOCK, [SIGTERM])";
        assert_eq!(would_kill_python(block, &[SIGTERM]), [false]);
        let setup = format!("threading.Thread(target=time.sleep, args=[300]).start(); {block}");
        assert_eq!(would_kill_python(&setup, &[SIGTERM]), [true]);
    }

    #[test]
    fn a_thread_in_sigwait_handles_the_signals_that_it_waits_for_and_no_others() {
        let setup = "pthread_sigmask(SIG_BLOCK, [SIGTERM, SIGUSR1, SIGINT])\n\
                     threading.Thread(target=sigwait, args=[[SIGTERM, SIGUSR1]]).start()\n\
                     pthread_sigmask(SIG_UNBLOCK, [SIGINT])";
        assert_eq!(
            would_kill_python(setup, &[SIGTERM, SIGUSR1, SIGINT]),
            [false, false, true]
        );
    }
}
