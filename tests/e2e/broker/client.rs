//! With a client of our own on the broker's socket.

use super::{brokers, granting};
use crate::support::{Client, GpuNode, Step, kernel_level, wait_until};
use std::fs;

const SETUID: &str = "/usr/local/bin/setuid-probe";

fn install_setuid_program(node: &mut GpuNode) {
    node.site.remember(SETUID);
    node.site
        .sh(&format!(
            "gcc -o {SETUID} {}/setuid.c && chmod 4755 {SETUID}",
            node.user.folder.display()
        ))
        .exits(0);
}

#[test]
fn only_the_steps_own_plain_processes_can_be_watched() {
    let mut node = granting(1);
    install_setuid_program(&mut node);
    let step = Step::shared(&node);
    let _other_job = node
        .user
        .start("srun -w n1 sh -c 'echo $$ >other; exec sleep 1000'");
    let _no_job = node
        .user
        .start("echo $$ >outside; until [ ! -e outside ]; do sleep 0.2; done");
    let mut client = Client::new(&node, &step);
    let as_user2 = "setpriv --reuid=user2 --regid=user2 --init-groups";
    let mut intruder = step.call_through(as_user2, 0, "echo $$ >&0; read");
    let pids = [
        ("another user, even in the step", intruder.line()),
        ("the same user's other job", node.user.await_line("other")),
        ("the same user outside Slurm", node.user.await_line("outside")),
        ("slurmstepd", step.folder.rsplit('.').next().unwrap().into()),
        ("the helper", node.site.sh("pgrep -n -x helper").stdout.trim().into()),
        ("the broker", brokers(&node).remove(0)),
        ("a setuid process", client.eval(&format!("start('{SETUID}')"))),
        (
            "one that is not dumpable",
            client.eval("start('python3', '-uc', 'import ctypes; ctypes.CDLL(None).prctl(4, 0); print(); input()')"),
        ),
    ];
    for (who, pid) in pids {
        assert!(fs::exists(format!("/proc/{pid}/status")).unwrap(), "{who}");
        assert_eq!(client.eval(&format!("ask(pid={pid})")), "EACCES", "{who}");
    }
    for pid in [
        "0",
        &step.pid,
        "start('sh', '-c', 'echo; read x')",
        "start('unshare', '-r', 'sh', '-c', 'echo; read x')",
    ] {
        assert_eq!(client.eval(&format!("ask(pid={pid})")), "granted", "{pid}");
    }

    // The socket is of no use to a process that has left the step.
    let own = client.eval("os.getpid()");
    let hierarchy = if fs::exists("/sys/fs/cgroup/freezer").unwrap() {
        "freezer/"
    } else {
        ""
    };
    let other = node.site.sh(&format!(
        "grep -m1 step_ /proc/{}/cgroup | cut -d: -f3",
        node.user.await_line("other")
    ));
    node.site
        .sh(&format!(
            "echo {own} >/sys/fs/cgroup/{hierarchy}{}/cgroup.procs",
            other.stdout.trim()
        ))
        .exits(0);
    assert_eq!(client.eval(&format!("ask(pid={})", step.pid)), "EACCES");
    client.end();
    let audit = node.audit().join("\n");
    assert!(
        audit.contains("detail=\"4 events opened, 1 refused (sender), 8 refused (target)\""),
        "{audit}"
    );
}

#[test]
fn forbidden_fields_and_noise_get_no_descriptor_and_do_no_harm() {
    let node = granting(2);
    let step = Step::shared(&node);
    let mut client = Client::new(&node, &step);
    let forbidden = [
        ("CPU-wide", "pid=-1, cpu=0"),
        ("a group", "group=3"),
        ("a cgroup", "pid=3, cpu=0, flags=4"),
        ("another event's buffer", "flags=2"),
        ("an unknown flag", "flags=1 << 40"),
        ("a tracepoint", "at0=2, at8=1"),
        ("a raw code", "at0=4"),
        ("a breakpoint", "at0=5, at52=2, at56=4096, at64=4"),
        ("a probe", "at0=6, at56=4096"),
        ("BPF output", "at8=10"),
        ("a small size", "at4=60"),
        ("a large size", "at4=144"),
        ("data past the size", "at4=64, at80=1"),
        ("raw samples", "at24=1 << 10"),
        ("interrupt registers", "at24=1 << 18, at96=1"),
        ("physical addresses", "at24=1 << 19"),
        ("an unknown sample type", "at24=1 << 40"),
        ("a group's values", "at32=8"),
        ("kernel samples", "at40=1 << 6"),
        ("kernel branches", "at24=1 << 11, at72=10"),
        ("namespaces", "at40=USER_ONLY | 1 << 28"),
        ("kernel symbols", "at40=USER_ONLY | 1 << 29"),
        ("signals", "at40=USER_ONLY | 3 << 36"),
        ("an unknown bit", "at40=USER_ONLY | 1 << 63"),
    ];
    for (what, arguments) in forbidden {
        assert_eq!(
            client.eval(&format!("ask({arguments})")),
            "EACCES",
            "{what}"
        );
    }
    assert_eq!(
        client.eval("send(request(), kind=socket.SOCK_STREAM)"),
        "no answer"
    );
    assert_eq!(
        client.eval("noise(seed=1, count=1500)"),
        "['EACCES', 'no answer']"
    );
    if kernel_level() == 2 {
        assert_eq!(
            client.eval(&format!(
                "beyond_the_kernel({})",
                nix::libc::SYS_perf_event_open
            )),
            "[]"
        );
    }
    assert_eq!(client.eval("unread_answers()"), "[16, 20]");
    assert_eq!(client.eval("ask()"), "granted");

    let broker = brokers(&node).remove(0);
    wait_until("it has only stdio and its sockets", || {
        fs::read_dir(format!("/proc/{broker}/fd")).unwrap().count() == 5
    });
    // Only a kernel that enforces Debian's level 3 demands CAP_SYS_ADMIN.
    let capability = if kernel_level() == 3 {
        "0000000000200000"
    } else {
        "0000004000000000"
    };
    let status = format!(
        "grep -E '^(Cap(Inh|Prm|Eff|Bnd)|NoNewPrivs|Seccomp):' /proc/{broker}/status | cut -f2 | xargs"
    );
    node.site.sh(&status).prints(&format!(
        "{0} {capability} {capability} {0} 1 2\n",
        "0".repeat(16)
    ));
    node.site
        .sh(&format!("grep ^Uid /proc/{broker}/status"))
        .prints("Uid:\t65534\t65534\t0\t65534\n");
    client.end();
}

/// strace holds the broker before and after its open, while the target becomes root, forks and
/// becomes the user's again. Both checks then see a plain process of the user's.
#[test]
fn a_target_that_is_setuid_only_between_the_checks_is_refused() {
    let mut node = granting(2);
    install_setuid_program(&mut node);
    let step = Step::shared(&node);
    let mut client = Client::new(&node, &step);
    let broker = brokers(&node).remove(0);
    let read = |pid: &str, name: &str| {
        fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
    };
    let events = || {
        let fds = fs::read_dir(format!("/proc/{broker}/fd"))
            .unwrap()
            .flatten();
        fds.filter(|fd| {
            fs::read_link(fd.path()).is_ok_and(|file| file.ends_with("anon_inode:[perf_event]"))
        })
        .count()
    };
    for (program, expected) in [
        (SETUID, "EACCES"),
        ("sh -c \"read x; exec sleep 1000\"", "granted"),
    ] {
        let target = client.eval(&format!(
            "start('sh', '-c', 'echo; read x; exec {program}')"
        ));
        let delays = "perf_event_open:delay_enter=3s:delay_exit=3s:when=2";
        let strace = node.site.sh(&format!(
            "strace -p {broker} -e inject={delays} </dev/null &>/dev/null & echo $!"
        ));
        let signal = |name: &str| {
            node.site
                .sh(&format!("kill -{name} {}", strace.stdout))
                .exits(0)
        };
        let advance = || fs::write(format!("/proc/{target}/fd/0"), "\n").unwrap();
        wait_until("strace is attached", || {
            !read(&broker, "status").contains("TracerPid:\t0")
        });
        let earlier = read(&target, "cmdline");

        client.send(&format!("ask(pid={target})"));
        let is_at_the_open = || {
            let is_mapped = read(&broker, "maps").contains("perf_event");
            is_mapped
                && read(&broker, "syscall")
                    .starts_with(&format!("{} ", nix::libc::SYS_perf_event_open))
        };
        wait_until("the first check is done", is_at_the_open);
        signal("STOP");
        advance();
        wait_until("it has executed", || {
            read(&target, "cmdline") != earlier && read(&target, "stat").contains(") S ")
        });
        assert_eq!(
            (events(), read(&target, "status").contains("Uid:\t2001\t0")),
            (1, program == SETUID)
        );
        signal("CONT");
        wait_until("the event is open", || events() == 2);
        signal("STOP");
        advance();
        wait_until("it is plain", || {
            read(&target, "cmdline").starts_with("sleep")
        });
        assert!(is_at_the_open());
        signal("CONT");
        assert_eq!(client.line(), expected);

        signal("TERM");
        wait_until("strace has left", || {
            read(&broker, "status").contains("TracerPid:\t0")
        });
        assert_eq!(client.eval(&format!("ask(pid={target})")), "granted");
    }
    client.end();
}
