//! With real systemd, cgroup v2, the real sysctl and Debian's nvidia-persistenced: see `make vm`.

mod deb;
mod demo;

use crate::doctor::Report;
use crate::privileged::EVERYTHING;
use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, Step, gpu, wait_until};
use nix::sys::signal::Signal;

const EXPORTER: &str = "nvidia-dcgm-exporter.service";

fn with_real_exporter() -> GpuNode {
    let mut node = GpuNode::new(GRANT_ALL);
    node.site.write(
        &format!("/etc/systemd/system/{EXPORTER}"),
        "[Service]\nExecStart=/bin/sleep infinity\n",
    );
    node.site
        .sh(&format!(
            "systemctl daemon-reload && systemctl restart {EXPORTER}"
        ))
        .exits(0);
    node
}

fn property(node: &GpuNode, unit: &str, name: &str) -> String {
    node.site
        .sh(&format!("systemctl show -P {name} {unit}"))
        .stdout
        .trim()
        .into()
}

/// Changes Slurm's configuration until the test ends.
struct Reconfigured(Option<GpuNode>);

impl Reconfigured {
    const RESTART: &str = "systemctl stop slurmd; kill $(cat /run/slurmctld.pid); while pgrep -r R,S,D slurmctld; do sleep 0.2; done
        slurmctld -c && systemctl start slurmd && scontrol update node=n1 state=resume; until sinfo -ho %t | grep -qx idle; do sleep 0.5; done";

    fn new(node: GpuNode, script: &str) -> Reconfigured {
        let node = Reconfigured(Some(node));
        node.0
            .as_ref()
            .unwrap()
            .site
            .sh(&format!(
                "cp -a /etc/slurm /etc/slurm.saved; cd /etc/slurm; {script}; {}",
                Self::RESTART
            ))
            .exits(0);
        node
    }
}

impl Drop for Reconfigured {
    fn drop(&mut self) {
        let put_back = "scancel -p main; while squeue -h | grep -q .; do sleep 0.2; done; rm -rf /etc/slurm /dev/nvidia?; mv /etc/slurm.saved /etc/slurm";
        self.0
            .take()
            .unwrap()
            .site
            .sh(&format!("{put_back}; {}", Self::RESTART));
    }
}

#[test]
fn an_exclusive_job_is_sampled_at_debians_level_3_and_a_failing_persistenced_is_reported() {
    let node = GpuNode::new(GRANT_ALL);
    node.user.build_ranges();
    let run = node.user.sh("CUDA_VISIBLE_DEVICES=0 srun --exclusive --nsys=nvtx sh -c './ranges 20; /sbin/sysctl -n kernel.perf_event_paranoid'");
    run.exits(0)
        .prints("20 steps done\n2\n")
        .says("systemctl start nvidia-persistenced.service failed");
    assert!(node.user.only_rank().samples_of("ranges") > 0);
    node.await_unchanged();
    assert_eq!(
        property(&node, "nvidia-persistenced.service", "ActiveState"),
        "inactive"
    );
    assert!(
        node.audit()
            .iter()
            .any(|line| line.starts_with("event=undo user=user1") && line.contains("3 -> 2"))
    );
}

#[test]
fn beside_a_job_with_a_broker_the_kernel_refuses_perf_to_all_others() {
    let node = crate::broker::granting(1);
    let attr = "struct.pack('IIQ24xQ16x', 1, 64, 0, 0x60)";
    let call = format!(
        "libc.syscall({}, {attr}, 0, -1, -1, 0)",
        nix::libc::SYS_perf_event_open
    );
    let probe = format!(
        "libc = ctypes.CDLL(None, use_errno=True); print({call} >= 0 or ctypes.get_errno())"
    );
    node.user.write(
        "probe",
        format!("#!/usr/bin/python3\nimport ctypes, struct; {probe}"),
    );
    let (_, step) = node.start("job", "--nsys-sample=kernel");
    assert_eq!(crate::broker::brokers(&node).len(), 1);
    let probe = format!("python3 <{}/probe", node.user.folder.display());
    node.site.sh(&probe).prints("True\n");
    node.site
        .sh(&format!(
            "setpriv --reuid=user2 --regid=user2 --init-groups {probe}"
        ))
        .prints("13\n");
    node.user.sh("srun ./probe").prints("13\n");
    node.finish("job", step).exits(0);
}

#[test]
fn restored_service_outlives_job() {
    let node = with_real_exporter();
    let (id, _step) = node.start("job", EVERYTHING);
    assert_eq!(property(&node, EXPORTER, "ActiveState"), "inactive");
    node.site.sh("systemctl restart slurmd").exits(0);
    assert!(node.is_paused());
    node.user.sh(&format!("scancel {id}")).exits(0);
    node.await_unchanged();
    wait_until("the job has gone", || {
        node.site.sh("squeue -h").stdout.is_empty()
    });
    let pid = property(&node, EXPORTER, "MainPID");
    node.site
        .sh(&format!("cat /proc/{pid}/cgroup"))
        .prints(&format!("0::/system.slice/{EXPORTER}\n"));
}

#[test]
fn the_timer_undoes_what_a_killed_helper_left_even_with_the_step_frozen() {
    let node = with_real_exporter();
    let step = Step::new(&node);
    let mut call = step.call(0, ACQUIRE);
    assert!(call.reply().contains("lease=dcgm") && node.level() == 1);
    node.site
        .sh(&format!("cat /proc/{}/cgroup", call.pids()[0]))
        .prints("0::/\n");
    node.user
        .sh(&format!("scancel -s STOP {}", step.id))
        .exits(0);
    call.signal(Signal::SIGKILL);
    node.await_unchanged();
    assert_eq!(property(&node, EXPORTER, "ActiveState"), "active");
}

#[test]
fn doctor_sees_the_real_timer_and_passes_a_healthy_node() {
    let node = GpuNode::new(GRANT_ALL);
    // Under emulation probes run out of time, which is no problem of the node's.
    Report::of(node.site.sh("slurm-nsys doctor --json")).exits(0);
    // With no nsys to share the one CPU with, systemctl answers in time. The guest's clock counts
    // instructions, so that holds on a busy host too.
    let timer = || Report::settled(|| node.site.sh("PATH=/usr/bin slurm-nsys doctor --json"));
    timer().exits(0).has("ok", "timer", "is active");
    node.site
        .sh("systemctl stop slurm-nsys-reap.timer")
        .exits(0);
    let stopped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(timer));
    node.site
        .sh("systemctl start slurm-nsys-reap.timer")
        .exits(0);
    stopped
        .unwrap()
        .exits(1)
        .begins("problem", "timer", "is inactive");
}

#[test]
fn a_real_device_cgroup_decides_which_gpus_are_the_steps() {
    let gres = "for n in 0 1 2 3 4 5 6 7; do mknod -m 666 /dev/nvidia$n c 195 $n; done
        echo 'Name=gpu File=/dev/nvidia[0-7]' >gres.conf; echo ConstrainDevices=yes >>cgroup.conf
        sed -i 's,task/none,task/cgroup\\nGresTypes=gpu,; /^NodeName=n1/s/$/ Gres=gpu:8/' slurm.conf";
    let cluster = Reconfigured::new(
        GpuNode::new(&GRANT_ALL.replace("perf_node_level = 0", "")),
        gres,
    );
    let node = cluster.0.as_ref().unwrap();
    node.user.sh("salloc --gres=gpu:2 --no-shell").exits(0);
    let step = Step::with(node, "--gres=gpu:1 --nsys-gpu-metrics --nsys-use=/none");
    assert_eq!(
        node.user.ranks()[0].manifest["gpus"],
        serde_json::json!([gpu(2)])
    );
    step.call(0, ACQUIRE).refused(node, "cannot be opened");
    assert!(
        step.call(0, &format!("GPU={}; {ACQUIRE}", gpu(2)))
            .reply()
            .contains("lease=dcgm")
    );

    // Ranks share a probe only if their cgroups show them the same GPUs.
    node.user
        .sh("rm -r nsys-*; srun -n2 --gpus-per-task=1 --nsys=cuda --nsys-use=/none true")
        .exits(0);
    let gpus: Vec<_> = node
        .user
        .ranks()
        .iter()
        .map(|rank| rank.manifest["gpus"].clone())
        .collect();
    assert_eq!(gpus, [3, 4].map(|number| serde_json::json!([gpu(number)])));
}

#[test]
fn with_no_cgroup_tracking_the_helper_refuses_and_says_why() {
    let cluster = Reconfigured::new(
        GpuNode::new(GRANT_ALL),
        "sed -i s,proctrack/cgroup,proctrack/linuxproc, slurm.conf",
    );
    let node = cluster.0.as_ref().unwrap();
    let run =
        node.user.sh("srun --exclusive --nsys=nvtx --nsys-sample=none /sbin/sysctl -n kernel.perf_event_paranoid");
    run.exits(0)
        .prints("3\n")
        .says("ProctrackType=proctrack/cgroup");
    assert_eq!(
        (node.user.reported(), node.get("calls")),
        (vec![0], String::new())
    );
}
