//! However many ranks a node has, nsys, NVML and slurmctld are asked once for all of them.

use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, Step, gpu, wait_until};
use std::fs;

const POLICY: &str = "version = 1
slurm.squeue = '/usr/bin/counting'
[[rule]]
partitions = ['main']
persistenced = true
";

/// Calls of nsys but those that profile, starts of NVML by the user and by root, and queries at launch.
fn probes(node: &GpuNode, ranks: usize) -> (Vec<String>, [usize; 3]) {
    for log in ["calls", "user-calls"] {
        node.set(log, "");
    }
    node.site.sh("chmod 666 /nodes/n1/gpu/user-calls").exits(0);
    node.user
        .sh("rm -rf nsys-* asked up; mkdir up; mkfifo up/gate")
        .exits(0);
    let program = "exec 3<>up/gate; : >up/$SLURM_PROCID; read line <&3";
    let options = "--nsys=nvtx --nsys-sample=none --nsys-use=./counting";
    let step = node.user.start(&format!(
        "srun -w n1 -O -n{ranks} {options} sh -c '{program}'"
    ));
    wait_until("all ranks run", || {
        fs::read_dir(node.user.folder.join("up")).unwrap().count() > ranks
    });
    let counts = [
        node.get("user-calls").matches("nvml init").count(),
        node.calls("nvml init"),
        node.calls("launch"),
    ];
    assert_eq!(node.holders(), ranks);
    node.user.sh(&format!("seq {ranks} >up/gate")).exits(0);
    step.finish().exits(0);
    assert_eq!(node.user.reported().len(), ranks);
    node.await_unchanged();
    (
        node.user.read("asked").lines().map(String::from).collect(),
        counts,
    )
}

#[test]
fn sixty_four_ranks_probe_as_often_as_one() {
    let mut node = GpuNode::new(POLICY);
    // A runner asks for its time limit too, but only once its program has run for a while.
    let squeue = "case $* in *'%l %M'*) ;; *) echo launch >>/run/gpu-double/calls ;; esac; exec squeue \"$@\"";
    node.site
        .write("/usr/bin/counting", format!("#!/bin/sh\n{squeue}\n"));
    node.site.sh("chmod 755 /usr/bin/counting").exits(0);
    node.user.write(
        "counting",
        "#!/bin/sh\n[ $# -gt 2 ] || echo \"$*\" >>asked\nexec nsys \"$@\"",
    );
    // Root checks that the GPUs are the job's, and looks at their mode before and after it starts the daemon.
    let expected = (
        vec!["--version".to_owned(), "profile --help".into()],
        [1, 3, 1],
    );
    assert_eq!(probes(&node, 1), expected);
    assert_eq!(probes(&node, 64), expected);
}

#[test]
fn ranks_with_an_nsys_each_probe_their_own() {
    let node = GpuNode::new("version = 1");
    for rank in 0..2 {
        node.user.sh(&format!("mkdir bin{rank}")).exits(0);
        let script = format!(
            "#!/bin/sh\n[ $1 != --version ] || exec echo version 2023.4.{rank}\nexec /opt/nsys/bin/nsys \"$@\""
        );
        node.user.write(&format!("bin{rank}/nsys"), script);
    }
    node.user.write(
        "prolog",
        "#!/bin/sh\necho export PATH=$PWD/bin$SLURM_PROCID:$PATH",
    );
    node.user
        .sh("srun -w n1 -n2 --task-prolog=$PWD/prolog --nsys=nvtx true")
        .exits(0);
    let versions: Vec<_> = node
        .user
        .ranks()
        .iter()
        .map(|rank| rank.manifest["nsys"]["version"].clone())
        .collect();
    assert_eq!(versions, ["2023.4.0", "2023.4.1"]);
}

#[test]
fn what_an_earlier_task_was_granted_vouches_only_for_its_own_gpus_and_while_it_holds() {
    let node = GpuNode::new(&GRANT_ALL.replace("perf_node_level = 0", ""));
    node.set("allowed", "0 1");
    node.set("no-persistence-mode", "");
    let step = Step::new(&node);
    for task in 0..4 {
        step.forget(task);
    }
    let take = |task: u32, uuid: String| {
        let mut call = step.call_again(task, &format!("GPU={uuid}; {ACQUIRE}"));
        assert!(call.reply().contains("lease=persistenced"));
        call
    };
    let has_mode = |number: usize| node.changes().contains(&format!("mode-{number}"));
    take(0, gpu(0)).release(&node);
    step.call_again(1, &format!("{ACQUIRE} {}", gpu(5)))
        .refused(&node, "cannot be opened");
    let _first = take(2, gpu(0));
    assert_eq!([0, 1].map(has_mode), [true, false]);
    let _second = take(3, gpu(1));
    assert_eq!([0, 1].map(has_mode), [true, true]);
}
