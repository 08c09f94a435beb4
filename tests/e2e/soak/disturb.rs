//! Deals one blow to one step.

use super::plan::{Blow, Disturbance, Moment};
use super::play::Stage;
use super::processes::{self, Process};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Whether it hit. A blow waits for a victim that is yet to start, and misses one that has ended.
pub fn strike(stage: &Stage, disturbance: Disturbance) -> bool {
    stage.wait("the moment has come", || match disturbance.moment {
        Moment::Submitted => stage.srun().is_some(),
        Moment::Starting => stage.has_manifest(),
        Moment::Running => stage.started().len() >= stage.plan.tasks as usize,
        Moment::Ending => stage.is_told_to_finish(),
    });
    sleep(disturbance.delay);
    let mut has_hit = false;
    stage.wait("the victim has started", || {
        let is_last_try = stage
            .started()
            .iter()
            .any(|task| task.rank == disturbance.rank);
        has_hit = try_once(stage, disturbance);
        has_hit || is_last_try
    });
    has_hit
}

fn try_once(stage: &Stage, disturbance: Disturbance) -> bool {
    let send = |pid: Option<Pid>, signal| pid.is_some_and(|pid| kill(pid, signal).is_ok());
    let kill_in_rank = |is_victim: fn(&Process) -> bool| {
        let marks = [
            format!("SLURM_JOB_NAME={}", stage.plan.job_name()),
            format!("SLURM_PROCID={}", disturbance.rank),
        ];
        let victim = processes::all()
            .into_iter()
            .find(|process| is_victim(process) && process.has_variables(&marks));
        send(victim.map(|process| process.pid), Signal::SIGKILL)
    };
    let cancel = |id: String| stage.user.sh(&format!("scancel {id}")).code == 0;
    match disturbance.blow {
        Blow::CancelJob => stage.job().is_some_and(cancel),
        Blow::CancelStep => stage.step().is_some_and(cancel),
        Blow::DoubleCtrlC => {
            await_start_of_a_second();
            let first = send(stage.srun(), Signal::SIGINT);
            sleep(Duration::from_millis(200));
            send(stage.srun(), Signal::SIGINT) || first
        }
        Blow::TermSrun => send(stage.srun(), Signal::SIGTERM),
        Blow::KillSrun => send(stage.srun(), Signal::SIGKILL),
        Blow::KillProgram => kill_in_rank(|process| process.name == "soak"),
        Blow::KillNsys => kill_in_rank(|process| is_nsys_with(process, "--session-new=")),
        Blow::KillAgent => kill_in_rank(|process| is_nsys_with(process, "--start-agent")),
        Blow::KillRunner => kill_in_rank(|process| process.name == "slurm-nsys-task"),
    }
}

fn is_nsys_with(process: &Process, flag: &str) -> bool {
    process.name == "nsys"
        && process
            .arguments()
            .iter()
            .any(|word| word.starts_with(flag))
}

/// The srun of 26.05 takes two Ctrl-C for a pair only within one second of the clock.
fn await_start_of_a_second() {
    let passed = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .subsec_millis();
    if passed > 500 {
        sleep(Duration::from_millis((1000 - passed).into()));
    }
}
