//! `make bench`: what the helper and the perf broker cost.

use crate::support::{GpuNode, Step, mean_ratio};

/// Runs inside the step, and takes turns between the two. Root lets the task ask again.
const TIMER: &str = r#"
import glob, os, socket, statistics, sys, time
def start(words, stdin):
    return os.posix_spawn(words[0], words, {}, file_actions=[(os.POSIX_SPAWN_DUP2, stdin, 0)])
def helper():
    os.seteuid(0)
    for name in glob.glob(sys.argv[1] + "/*-0"): os.unlink(name)
    os.seteuid(2001)
    ours, theirs = socket.socketpair()
    began = time.perf_counter()
    pid = start([os.environ["HELPER"], "acquire", "0", "0"], theirs.fileno())
    reply = ours.recv(4096)
    took = time.perf_counter() - began
    assert (b"lease=" in reply) == (sys.argv[2] == "lease") and b"error" not in reply, reply
    theirs.close(); ours.shutdown(socket.SHUT_WR); ours.recv(1); os.waitpid(pid, 0)
    return took
def true():
    began = time.perf_counter()
    os.waitpid(start(["/bin/true"], 1), 0)
    return time.perf_counter() - began
os.initgroups("user1", 2001); os.setgid(2001); os.setresuid(2001, 2001, 0)
ours, theirs = zip(*((helper() * 1e3, true() * 1e3) for _ in range(300)))
median, base = statistics.median(ours), statistics.median(theirs)
os.write(0, f"median {median:.2f} ms, 95th percentile {statistics.quantiles(ours, n=20)[-1]:.2f} ms; {median / base:.1f} times true ({base:.2f} ms)".encode())
"#;

#[test]
fn a_call_that_runs_no_outside_command_beside_true() {
    for (what, grants) in [("decision", ""), ("lease", "perf_node_level = 0")] {
        let node = GpuNode::new(&format!(
            "version = 1\n[[rule]]\ngroups = ['profilers']\n{grants}"
        ));
        let step = Step::new(&node);
        node.user.write("timer.py", TIMER);
        let figures = step
            .call_through(
                "",
                0,
                &format!(
                    "exec python3 {}/timer.py {} {what}",
                    node.user.folder.display(),
                    step.folder
                ),
            )
            .reply();
        assert!(figures.starts_with("median"));
        println!("\n{what}: {figures}");
    }
}

#[test]
fn a_step_through_the_broker_beside_one_on_a_node_at_level_2() {
    let node = crate::broker::granting(2);
    node.user.build_ranges();
    let measure = |level: i32| {
        node.set_level(level);
        let began = std::time::Instant::now();
        // nsys halves its rate where the kernel lets it copy stacks, and some do not at level 2.
        node.user
            .sh("srun -w n1 --nsys=nvtx --nsys-args=--backtrace=none ./ranges 10")
            .exits(0);
        let (seconds, rank) = (began.elapsed().as_secs_f64(), node.user.only_rank());
        assert_eq!(
            rank.manifest["granted"]["leases"].as_array().unwrap().len(),
            usize::from(level == 3)
        );
        let samples = rank.samples_of("ranges") as f64;
        node.user.sh("rm -r nsys-*").exits(0);
        [seconds, samples]
    };
    // Each goes first in half of the pairs.
    let pair = |round: u32| {
        if round.is_multiple_of(2) {
            [3, 2].map(measure)
        } else {
            swap([2, 3].map(measure))
        }
    };
    let pairs: Vec<[[f64; 2]; 2]> = (0..60).map(pair).collect();
    for (which, name) in ["time of a step", "samples"].iter().enumerate() {
        let base = pairs.iter().map(|[_, base]| base[which]).sum::<f64>() / pairs.len() as f64;
        let ratio = mean_ratio(pairs.iter().map(|[ours, base]| (ours[which], base[which])));
        println!("\nbroker, {name}: {ratio} times that without ({base:.2})");
    }
}

fn swap<T>([first, second]: [T; 2]) -> [T; 2] {
    [second, first]
}
