//! Nothing that a process inherits from its caller steers the helper, or reaches its children.

use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, Step, wait_until};
use nix::sys::signal::Signal;

const CHILDREN: [&str; 3] = ["dcgmi-pause", "systemctl-start", "nvml-init"];

fn granting() -> (GpuNode, Step) {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    (node, step)
}

/// Python can leave a process in states that a shell cannot.
fn after_python(code: &str) -> String {
    let exec = "os.execv(sys.argv[1], sys.argv[1:])";
    ACQUIRE.replace(
        "exec ",
        &format!("exec python3 -c 'import os, signal, sys\n{code}\n{exec}' "),
    )
}

#[test]
fn environment_never_reaches_nvml_or_children() {
    let (node, step) = granting();
    let hostile = "export __NVML_DBG_FILE=/etc/nvml-log __DCGM_DBG_FILE=/etc/x PATH=/tmp TZ=:/etc/shadow \
        DBUS_SYSTEM_BUS_ADDRESS=unix:path=/tmp/bus SLURM_CONF=/tmp/x RUST_BACKTRACE=1";
    step.call(0, &format!("{hostile}; {ACQUIRE}"))
        .granted(&node)
        .release(&node);
    assert!(
        node.seen("nvml-init", "env").is_empty() && !std::path::Path::new("/etc/nvml-log").exists()
    );
    for child in &CHILDREN[..2] {
        assert_eq!(node.seen(child, "env"), ["LC_ALL", "PATH"]);
    }
}

#[test]
fn argv0_is_ignored_and_odd_arguments_are_usage_errors() {
    let (node, step) = granting();
    for name in ["''", "$(printf %0100000d 0)", r"$'a\nevent=forged\xff'"] {
        step.call(0, &ACQUIRE.replace("exec ", &format!("exec -a {name} ")))
            .granted(&node)
            .release(&node);
    }
    assert!(
        node.audit()
            .iter()
            .all(|line| line.starts_with("<85>slurm-nsys[") && !line.contains("forged"))
    );
    for arguments in [
        "",
        "acquire",
        r"acquire 0 0 $'\xff'",
        "acquire 0 0 /etc/shadow",
    ] {
        assert_eq!(
            step.call(0, &format!("exec $HELPER {arguments}")).end(),
            Some(2)
        );
    }
}

#[test]
fn closed_stdio_leaves_state_intact() {
    let (node, step) = granting();
    for closed in [">&-", "2>&-", ">&- 2>&-"] {
        step.call(0, &format!("{ACQUIRE} {closed}"))
            .granted(&node)
            .release(&node);
    }
    for closed in ["<&-", "<&- >&-", "<&- 2>&-", "<&- >&- 2>&-"] {
        assert_eq!(step.call(0, &format!("{ACQUIRE} {closed}")).end(), Some(1));
        node.assert_unchanged();
    }
}

#[test]
fn inherited_fd_does_not_reach_child() {
    let (node, step) = granting();
    let call = step
        .call(
            0,
            &format!("{ACQUIRE} 3</etc/passwd 200</etc/group >/tmp/out"),
        )
        .granted(&node);
    let own = node
        .site
        .sh(&format!("readlink /proc/{}/fd/*", call.pids()[0]))
        .stdout;
    assert!(!own.contains("/etc/") && !own.contains("/tmp/"), "{own}");
    for child in CHILDREN {
        let fds = node.seen(child, "fd");
        assert!(
            fds.len() == 3
                && fds[0] == "/dev/null"
                && fds[1..].iter().all(|fd| fd.starts_with("pipe:")),
            "{fds:?}"
        );
    }
}

#[test]
fn output_that_cannot_be_written_stops_nothing() {
    let (node, step) = granting();
    let closed_pipe = "r, w = os.pipe(); os.close(r); os.dup2(w, 2)";
    let fill = |fd| {
        format!(
            "os.set_blocking({fd}, False)\ntry:\n  while True: os.write({fd}, bytes(512))\nexcept OSError: os.set_blocking({fd}, True)"
        )
    };
    let full_pipe = format!(
        "r, w = os.pipe(); os.set_inheritable(r, True); os.dup2(w, 2)\n{}",
        fill(2)
    );
    for script in [
        format!("{ACQUIRE} 2>/dev/full"),
        after_python(closed_pipe),
        after_python(&full_pipe),
    ] {
        step.call(0, &script).granted(&node).release(&node);
    }
    assert_eq!(
        step.call(0, "exec $HELPER restore 2>/dev/full").end(),
        Some(1)
    );

    // The socket is full, and we never read it.
    let deaf = step.call(0, &after_python(&fill(0)));
    wait_until("the leases are taken", || node.is_paused());
    step.call(1, ACQUIRE).granted(&node).end();
    deaf.let_go();
    node.await_unchanged();
}

#[test]
fn state_modes_ignore_umask() {
    let (node, step) = granting();
    for umask in ["000", "777"] {
        node.site
            .sh(&format!(
                "rm -r /nodes/n1/run/{{leases-1,jobs}} {}/facts",
                step.folder
            ))
            .exits(0);
        let call = step
            .call(
                0,
                &format!("cd $(mktemp -d); rmdir $PWD; umask {umask}; {ACQUIRE}"),
            )
            .granted(&node);
        let modes = "find /nodes/n1/run/ -mindepth 1 ! -type l -printf '%y %m %u %g\\n' | sort -u";
        node.site
            .sh(modes)
            .prints("d 700 root root\nf 600 root root\n");
        assert_eq!(node.seen("dcgmi-pause", "cwd"), ["/"]);
        call.release(&node);
    }
}

#[test]
fn low_limits_change_all_or_nothing() {
    let (node, step) = granting();
    for limit in [
        "-f 0", "-n 6", "-u 1", "-v 40000", "-d 20000", "-t 1", "-s 200",
    ] {
        step.call(0, &format!("ulimit -S {limit}; {ACQUIRE}"))
            .granted(&node)
            .release(&node);
        // Whether a hard limit can be raised depends on the host.
        let mut call = step.call(0, &format!("ulimit {limit}; {ACQUIRE}"));
        match call.reply() {
            reply if reply.contains("is too low") => node.assert_unchanged(),
            _ => node.assert_all_taken(),
        }
        call.release(&node);
    }
    step.forget(0);
    let cannot_raise =
        "setpriv --bounding-set=-sys_resource --reuid=user1 --regid=user1 --init-groups";
    step.call_through(cannot_raise, 0, &format!("ulimit -n 20; {ACQUIRE}"))
        .refused(&node, "RLIMIT_NOFILE is too low");
}

#[test]
fn ignored_sigchld_still_reports_child_failure() {
    let (node, step) = granting();
    node.set("faults/dcgmi-pause", "239");
    let mut call = step.call(
        0,
        &after_python("signal.signal(signal.SIGCHLD, signal.SIG_IGN)"),
    );
    assert!(
        call.reply()
            .contains("no-dcgm=dcgmi profile --pause failed with status 239")
    );
    assert_eq!(node.seen("dcgmi-pause", "SigBlk"), ["0000000000000000"]);
    call.release(&node);
}

#[test]
fn an_alarm_or_sigterm_cannot_interrupt_a_change() {
    let (node, step) = granting();
    node.set("faults/dcgmi-pause", "hold");
    let alarm = "signal.pthread_sigmask(signal.SIG_BLOCK, [14]); signal.raise_signal(14); signal.setitimer(0, 0.001, 0.001)";
    let mut call = step.call(0, &after_python(alarm));
    node.await_call("--pause");
    call.signal(Signal::SIGALRM);
    call.signal(Signal::SIGTERM);
    node.clear_faults();
    assert!(call.reply().contains("lease=dcgm"));
    node.await_unchanged();
    assert_eq!(node.calls("--resume"), 1);
}

#[test]
fn proc_status_matches_documented_privilege() {
    const NONE: &str = "0000000000000000";
    const SYS_ADMIN: &str = "0000000000200000";
    let (node, step) = granting();
    step.assert_grants(&node);
    let reading = node.get("seen/nvml-init");
    node.set("no-persistence-mode", "");
    let check = |field: &dyn Fn(&str) -> String, permitted, effective| {
        let fields = [
            "Uid",
            "Gid",
            "Groups",
            "CapInh",
            "CapPrm",
            "CapEff",
            "CapBnd",
            "CapAmb",
            "NoNewPrivs",
        ];
        assert_eq!(
            fields.map(field),
            [
                "0\t0\t0\t0",
                "0\t0\t0\t0",
                "",
                NONE,
                permitted,
                effective,
                NONE,
                NONE,
                "1"
            ]
        );
    };
    for (script, kept) in [
        (
            format!("renice 19 $$; echo 9000000000 >/proc/$$/timerslack_ns; {ACQUIRE}"),
            SYS_ADMIN,
        ),
        ("exec $HELPER acquire 0 0".into(), NONE),
    ] {
        let mut call = step.call(0, &script);
        assert!(call.reply().contains("lease="));
        let pid = &call.pids()[0];
        let field = |name: &str| {
            node.site
                .sh(&format!("sed -n 's/^{name}://p' /proc/{pid}/status"))
                .stdout
                .trim()
                .to_owned()
        };
        wait_until("it has dropped the rest", || field("CapPrm") == kept);
        check(&field, kept, NONE);
        node.site
            .sh(&format!(
                "ps -o nice= {pid} | tr -d ' '; grep -c step_ /proc/{pid}/cgroup; cat /proc/{pid}/timerslack_ns"
            ))
            .prints("0\n0\n50000\n");
        call.release(&node);
    }
    check(&|name| node.seen("dcgmi-pause", name).concat(), NONE, NONE);
    check(
        &|name| node.seen("systemctl-start", name).concat(),
        NONE,
        NONE,
    );
    node.set("seen/nvml-init", &reading);
    check(&|name| node.seen("nvml-init", name).concat(), NONE, NONE);
    check(
        &|name| node.seen("nvml-set", name).concat(),
        SYS_ADMIN,
        SYS_ADMIN,
    );
}

#[test]
fn a_child_cannot_open_the_callers_terminal() {
    let (node, step) = granting();
    // The session's leader stays until we let go, or the terminal would go with it.
    let on_a_terminal = "m, s = os.openpty(); os.setsid(); os.dup2(os.open(os.ttyname(s), os.O_RDWR), 2); open(\"/dev/tty\")\n\
        if os.fork(): os.read(0, 1); os._exit(0)";
    step.call(0, &after_python(on_a_terminal))
        .granted(&node)
        .release(&node);
    for child in CHILDREN {
        assert_eq!(node.seen(child, "tty"), ["false"]);
    }
}
