//! SIGKILL of the helper, at every point and at random.

use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, HELPER, NewDriver, Step, gpu};
use nix::sys::signal::Signal;
use std::time::{Duration, Instant};

#[test]
fn kill_at_each_step_then_restore() {
    let node = GpuNode::new(&format!("{GRANT_ALL}gpu_counters = 'exclusive'"));
    let driver = NewDriver::on(&node);
    let (mut step, mut started) = (Step::new(&node), Instant::now());
    // So that the mode is set by NVML as well.
    node.set("no-persistence-mode", "");
    let mut left_changed = 0;
    // Between them, these precede and follow every entry and every change. strace counts for
    // each process, and lets go of those that execute a program.
    for call in [
        "openat",
        "unlink",
        "write",
        "clone",
        "waitid",
        "sendto",
        "flock",
        "lsetxattr",
    ] {
        for nth in 1.. {
            // On a busy machine, one step for all kills would outlast a command's time limit.
            if started.elapsed() > Duration::from_secs(30) {
                node.user.sh(&format!("scancel {}", step.id)).exits(0);
                (step, started) = (Step::new(&node), Instant::now());
            }
            step.forget(0);
            let strace = format!(
                "strace -f -b execve -qq -o /var/tmp/trace -e trace={call} -e inject={call}:signal=KILL:when={nth}"
            );
            let script = ACQUIRE.replace("exec ", &format!("exec {strace} -u user1 "));
            let mut victim = step.call_through("", 0, &format!("{script} counters"));
            victim.let_go();
            victim.reply();
            victim.end();
            left_changed += usize::from(!node.changes().is_empty());
            node.as_operator(&format!("{HELPER} reap")).exits(0);
            assert_eq!(
                (node.changes(), node.entries(), driver.readers()),
                (vec![], vec![], String::new()),
                "killed at {call} number {nth}"
            );
            if !std::fs::read_to_string("/var/tmp/trace")
                .unwrap()
                .contains("killed by SIGKILL")
            {
                assert!(nth > 1, "the helper never calls {call}");
                break;
            }
        }
    }
    assert!(
        left_changed > 50,
        "only {left_changed} kills fell while something was changed"
    );
}

#[test]
fn random_rounds_of_concurrent_acquire_release_and_kill_leak_nothing() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let mut kills = 0;
    for seed in 0..500 {
        node.set("calls", "");
        let play = |task: u32| {
            let mut random = fastrand::Rng::with_seed(seed * 4 + u64::from(task));
            let claims = ["", "persistence", "dcgm", "persistence dcgm"][random.usize(..4)];
            let mut call = step.call(
                task,
                &format!(
                    "exec $HELPER acquire $TASK 0 {claims} {}",
                    gpu(random.usize(..8))
                ),
            );
            let (waits_for_reply, is_killed) = (random.u32(..4) > 0, random.bool());
            if waits_for_reply {
                let reply = call.reply();
                assert!(
                    reply.contains("lease=perf") && node.level() == 1,
                    "seed {seed}: {reply}"
                );
                assert!(
                    node.is_paused() || !claims.contains("dcgm"),
                    "seed {seed}: DCGM was resumed under a holder"
                );
            }
            if random.bool() {
                call.let_go();
            }
            std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
            if is_killed {
                call.signal(Signal::SIGKILL);
            }
            call.end();
            is_killed
        };
        let killed = std::thread::scope(|scope| {
            [0, 1, 2]
                .map(|task| scope.spawn(move || play(task)))
                .map(|player| player.join().unwrap())
        });
        if killed.contains(&true) {
            kills += 1;
            node.as_operator(&format!("{HELPER} reap")).exits(0);
        }
        assert_eq!(
            (node.changes(), node.entries()),
            (vec![], vec![]),
            "seed {seed}"
        );
    }
    assert!((100..500).contains(&kills));
}
