//! What each lease changes, and how holders share it.

use super::EVERYTHING;
use crate::support::{GRANT_ALL, GpuNode, POLICY, wait_until};
use serde_json::{Value, json};

const METRICS: &str = "srun -w n1 --nsys=nvtx --nsys-sample=none --nsys-gpu-metrics";

#[test]
fn all_three_are_held_for_the_profile_shown_logged_and_undone() {
    let node = GpuNode::new(GRANT_ALL);
    let (id, step) = node.start("job", EVERYTHING);
    node.assert_all_taken();
    let (job, _) = id.split_once('.').unwrap();
    let status = node.as_operator("slurm-nsys status").exits(0).stdout;
    assert!(
        status.contains(&format!(
            "user1, step {id}, task 0: persistenced dcgm perf_node_level:2"
        )),
        "{status}"
    );
    let status: Value =
        serde_json::from_str(&node.as_operator("slurm-nsys status --json").exits(0).stdout)
            .unwrap();
    assert_eq!(
        (
            &status["holders"][0]["live"],
            status["changes"].as_array().unwrap().len()
        ),
        (&json!(true), 4)
    );

    node.finish("job", step).exits(0).never_says("CPU samples");
    node.assert_unchanged();
    node.as_operator("slurm-nsys status")
        .exits(0)
        .prints("No leases, and nothing is changed.\n");
    let rank = node.user.only_rank();
    rank.report();
    assert_eq!(
        rank.manifest["granted"]["leases"],
        json!(["persistenced", "dcgm", "perf_node_level:2"])
    );
    assert_eq!(rank.manifest["granted"]["sample"], "user");
    let who = format!(" user=user1 uid=2001 job={job} step=0 ");
    let events: Vec<String> = node
        .audit()
        .iter()
        .map(|line| {
            line.split_once(&who)
                .unwrap()
                .0
                .rsplit('=')
                .next()
                .unwrap()
                .into()
        })
        .collect();
    assert_eq!(
        events.join(" "),
        "grant change change change change release undo undo undo undo"
    );
    wait_until("the record is gone", || {
        node.site
            .sh(&format!("ls -d /nodes/n1/run/steps/{id}.*"))
            .code
            != 0
    });
}

#[test]
fn services_are_left_to_the_manager_and_no_descendant_stays() {
    let mut node = GpuNode::new(&GRANT_ALL.replace(
        "[dcgm]",
        "[dcgm]\ndcgmi = '/usr/bin/forking'\nhost = 'unix:///run/e'",
    ));
    node.site.write(
        "/usr/bin/forking",
        "#!/bin/sh\nsleep 4321 &\nexec dcgmi \"$@\"\n",
    );
    node.site
        .sh("chmod 755 /usr/bin/forking; rm -f /run/e")
        .exits(0);
    let _engine = std::os::unix::net::UnixListener::bind("/run/e").unwrap();
    node.user.sh(&format!("{METRICS} true")).exits(0);
    let expected = [
        "systemctl --no-ask-password start -- nvidia-persistenced.service",
        "systemctl --no-ask-password stop -- nvidia-dcgm-exporter.service",
        "dcgmi profile --pause --host unix:///run/e",
        "dcgmi profile --resume --host unix:///run/e",
        "systemctl --no-ask-password start -- nvidia-dcgm-exporter.service",
        "systemctl --no-ask-password stop -- nvidia-persistenced.service",
    ];
    let calls = node.get("calls");
    let changing: Vec<&str> = calls
        .lines()
        .filter(|call| {
            !["nvml init", "show", "reset-failed"]
                .iter()
                .any(|word| call.contains(word))
        })
        .collect();
    assert_eq!(changing, expected);
    assert!(calls.contains(
        "reset-failed -- nvidia-dcgm-exporter.service\nsystemctl --no-ask-password start"
    ));
    node.site.sh("pgrep -fx 'sleep 4321'").exits(1);
}

#[test]
fn dcgm_is_paused_once_and_resumed_after_the_last_of_two_jobs() {
    let node = GpuNode::new(GRANT_ALL);
    let (_, first) = node.start("first", "-n3 --nsys-gpu-metrics");
    let (_, second) = node.start("second", "--nsys-gpu-metrics");
    node.finish("first", first).exits(0);
    assert!(node.is_paused() && node.changes().contains(&"daemon-holds-0".into()));
    assert_eq!(
        (
            node.calls("--pause"),
            node.calls("--resume"),
            node.holders()
        ),
        (1, 0, 1)
    );
    node.finish("second", second).exits(0);
    assert_eq!((node.calls("--pause"), node.calls("--resume")), (1, 1));
    node.assert_unchanged();
}

#[test]
fn one_rank_ending_early_releases_nothing_for_the_others() {
    let node = GpuNode::new(GRANT_ALL);
    let program = "touch up$SLURM_PROCID; until [ -e up1 -a $SLURM_PROCID = 0 -o -e done ]; do sleep 0.1; done";
    let step = node.user.start(&format!(
        "srun -w n1 -n2 --nsys=nvtx {EVERYTHING} sh -c '{program}'"
    ));
    wait_until("rank 0 has let go", || {
        node.audit()
            .iter()
            .any(|line| line.contains("event=release"))
    });
    node.assert_all_taken();
    node.user.write("done", "");
    step.finish().exits(0);
    node.assert_unchanged();
}

#[test]
fn overlapping_steps_get_the_lowest_level_and_the_true_earlier_one_comes_back() {
    let node = GpuNode::new(GRANT_ALL);
    let job = node.allocate_whole();
    let start = |name, scope| {
        node.start(
            name,
            &format!("--jobid={job} -n1 --overlap --nsys-sample={scope}"),
        )
        .1
    };
    let kernel = start("kernel", "kernel");
    assert_eq!(node.level(), 1);
    let (user, system) = (
        start("user", "user"),
        start("system", "system --nsys-capture=time:1h-"),
    );
    for (name, step, before) in [
        ("system", system, 0),
        ("kernel", kernel, 1),
        ("user", user, 2),
    ] {
        assert_eq!(node.level(), before);
        node.finish(name, step).exits(0);
    }
    node.assert_unchanged();
}

#[test]
fn nothing_changes_unless_the_request_needs_it() {
    let node = GpuNode::new(GRANT_ALL);
    node.set_level(2);
    node.site
        .sh("cd /nodes/n1/gpu/changed && touch mode-{0..7}")
        .exits(0);
    node.user
        .sh("srun -w n1 --exclusive --nsys=nvtx --nsys-strict true")
        .exits(0);
    assert_eq!((node.get("calls").as_str(), node.audit().len()), ("", 0));
    node.set("model", "h100");
    node.user
        .sh(&format!("{METRICS} true"))
        .exits(0)
        .never_says("DCGM");
    assert_eq!((node.calls("dcgmi"), node.calls("systemctl")), (0, 0));
}

#[test]
fn persistence_is_set_by_nvml_if_the_daemon_does_not_and_only_what_we_changed_is_restored() {
    let node = GpuNode::new(GRANT_ALL);
    let profile = "CUDA_VISIBLE_DEVICES=1,2 srun -w n1 --nsys=nvtx --nsys-sample=none --nsys-strict ls /run/gpu-double/changed";
    node.set("faults/systemctl-start", "1");
    node.user
        .sh(profile)
        .exits(0)
        .prints("mode-1\nmode-2\n")
        .says("systemctl start nvidia-persistenced.service failed");
    node.assert_unchanged();
    node.set("faults/nvml-set", "4");
    node.user
        .sh(profile)
        .exits(1)
        .says("persistence mode is off on n1, and systemctl start");
    node.assert_unchanged();

    node.clear_faults();
    node.set("units/nvidia-persistenced.service", "active 7");
    node.set("changed/mode-2", "");
    node.user.sh(profile).exits(0).prints("mode-1\nmode-2\n");
    assert_eq!(
        node.changes(),
        ["mode-2", "nvidia-persistenced.service active"]
    );
}

#[test]
fn a_dcgm_with_nothing_to_pause_or_no_dcgm_at_all_is_no_error() {
    let mut node = GpuNode::new(GRANT_ALL);
    node.set("faults/dcgmi-pause", "250");
    node.user
        .sh(&format!("{METRICS} -n3 sleep 1"))
        .exits(0)
        .never_says("dcgm");
    assert_eq!((node.calls("--pause"), node.calls("--resume")), (1, 0));
    for rule in ["dcgm_pause = 'always'", ""] {
        node.site.write(
            POLICY,
            format!("version = 1\ndcgm.dcgmi = '/usr/bin/absent'\n[[rule]]\n{rule}"),
        );
        node.user
            .sh(&format!("{METRICS} true"))
            .exits(0)
            .never_says("dcgm");
    }
    assert_eq!(node.calls("dcgmi"), 1);
    node.assert_unchanged();
}

#[test]
fn every_rank_hears_what_a_failed_dcgmi_said_however_long_that_is() {
    let mut node = GpuNode::new(GRANT_ALL);
    node.set("faults/dcgmi-pause", "239");
    let said = "status 239 (\"Error: unable to pause profiling metrics: No permission.\")";
    node.user
        .sh(&format!("{METRICS} -n2 sleep 1"))
        .exits(0)
        .says(said);
    assert!(
        node.audit()
            .iter()
            .any(|line| line.contains("No permission"))
    );

    // The failure is kept in a file's name, in which each of these characters takes two or three bytes.
    let script = "echo noisy >>/run/gpu-double/calls; printf 'a\\0\\033[2J\\n'; printf '/,é%.0s' $(seq 999); exit 1";
    node.site
        .write("/usr/bin/dcgmi", format!("#!/bin/sh\n{script}\n"));
    node.user
        .sh(&format!("{METRICS} -n3 sleep 2"))
        .exits(0)
        .says("status 1 (\"a\\u{0}\\u{1b}[2J /,é/,é");
    assert_eq!(node.calls("noisy"), 1);
    node.assert_unchanged();
}

#[test]
fn an_engine_that_dcgmi_cannot_reach_is_named_and_left_alive() {
    let node = GpuNode::new(GRANT_ALL);
    let install = "cd /var/tmp && cp -L /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1 libdcgmmoduleprofiling.so.4 && \
        for name in dcgm-exporter nv-hostengine impostor; do cp /bin/sleep $name; done";
    node.site.sh(install).exits(0);
    let start = |name| {
        format!(
            "LD_PRELOAD=/var/tmp/libdcgmmoduleprofiling.so.4 /var/tmp/{name} 100 &>/dev/null & echo -n $!"
        )
    };
    let pids = [
        node.site.sh(&start("dcgm-exporter")),
        node.site.sh(&start("nv-hostengine")),
        node.user.sh(&start("impostor")),
    ]
    .map(|run| run.stdout);
    let run = node.user.sh(&format!("{METRICS} true"));
    node.site
        .sh(&format!(
            "for pid in {}; do kill $pid || exit; done",
            pids.join(" ")
        ))
        .exits(0);
    let named = format!(
        "dcgm-exporter (pid {}) has a DCGM engine of its own",
        pids[0]
    );
    run.exits(0)
        .says(&named)
        .never_says("hostengine")
        .never_says("impostor");
    assert!(node.audit().iter().any(|line| line.contains(&named)));
}

#[test]
fn leases_go_back_when_the_window_closes() {
    let node = GpuNode::new(GRANT_ALL);
    let (_, step) = node.start("job", &format!("{EVERYTHING} --nsys-capture=time:0-1"));
    node.await_call("--resume");
    node.await_unchanged();
    node.finish("job", step).exits(0).never_says("leases on");
}
