//! The files that the helper reads, runs and writes.

use crate::support::{ACQUIRE, GRANT_ALL, GpuNode, HELPER, PATIENCE, POLICY, Step};
use std::fs;
use std::os::unix::net::{UnixDatagram, UnixListener};

#[test]
fn a_policy_that_others_could_have_written_grants_nothing() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let aside = |path: &str, put: &str| {
        (
            format!("mv {path} /etc/aside; {put} {path}"),
            format!("rm {path}; mv /etc/aside {path}"),
        )
    };
    let flip = |command: &str, bad: &str, good: &str, path: &str| {
        (
            format!("{command} {bad} {path}"),
            format!("{command} {good} {path}"),
        )
    };
    let flaws = [
        (flip("chown", "user1", "root", POLICY), "not owned by root"),
        (flip("chmod", "g+w", "g-w", POLICY), "can be written"),
        (flip("chmod", "o+w", "o-w", POLICY), "can be written"),
        (flip("chmod", "o-r", "o+r", POLICY), "closed to users"),
        (
            flip("chown", "user1", "root", "/etc/slurm-nsys"),
            "/etc/slurm-nsys is not owned",
        ),
        (
            flip("chmod", "1777", "0755", "/etc/slurm-nsys"),
            "/etc/slurm-nsys can be written",
        ),
        (flip("chmod", "g+w", "g-w", "/etc"), "/etc can be written"),
        (flip("chown", "user1", "root", "/"), "/ is not owned"),
        (aside(POLICY, "ln -s /etc/aside"), "symbolic link"),
        (
            aside("/etc/slurm-nsys", "ln -s /etc/aside"),
            "symbolic link",
        ),
        (aside(POLICY, "mkfifo"), "not a regular file"),
        (
            aside(POLICY, "truncate -s 1T"),
            "larger than the limit of 1 MiB",
        ),
    ];
    for ((spoil, mend), reason) in flaws {
        node.site.sh(&spoil).exits(0);
        let (mut call, check) = (
            step.call(0, ACQUIRE),
            node.site.sh("slurm-nsys policy check"),
        );
        let reply = call.reply();
        node.site.sh(&mend).exits(0);
        assert!(
            reply.contains("policy cannot be used") && check.stderr.contains(reason),
            "{spoil}: {reply}{check}"
        );
        node.assert_unchanged();
    }
    step.assert_grants(&node);
}

#[test]
fn a_program_or_library_that_others_could_have_written_is_not_run() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let library = "/usr/lib/x86_64-linux-gnu/nvidia/current/libnvidia-ml.so.570.148.08";
    let hops = [
        "/etc/alternatives",
        "/etc/alternatives/nvidia--libnvidia-ml.so.1",
        "/usr/lib/x86_64-linux-gnu/nvidia",
        library,
    ];
    let programs = [
        ("/usr/bin/dcgmi", "dcgmi"),
        ("/usr/bin/systemctl", "systemctl"),
        ("/usr/bin/squeue", "squeue"),
    ];
    for (path, never_called) in hops.map(|hop| (hop, "nvml")).into_iter().chain(programs) {
        node.set("calls", "");
        node.site
            .sh(&format!("chown -h user1 {path}; rm {}/facts", step.folder))
            .exits(0);
        let mut call = step.call(0, ACQUIRE);
        let reply = call.reply();
        call.end();
        node.site.sh(&format!("chown -h root {path}")).exits(0);
        assert!(
            reply.contains(&format!("{path} is not owned by root")),
            "{reply}"
        );
        assert_eq!(node.calls(never_called), 0);
        node.assert_unchanged();
    }
    fs::remove_file(format!("{}/facts", step.folder)).unwrap();
    step.assert_grants(&node);
}

#[test]
fn a_dcgm_socket_in_a_folder_that_users_can_write_is_not_used() {
    let node =
        GpuNode::new(&GRANT_ALL.replace("[dcgm]", "[dcgm]\nhost = 'unix:///tmp/nv-hostengine'"));
    node.user
        .sh("srun -w n1 --nsys=nvtx --nsys-gpu-metrics true")
        .exits(0)
        .says("/tmp can be written by others");
    assert_eq!(node.calls("dcgmi"), 0);
    node.assert_unchanged();
}

#[test]
fn misspelt_key_denies() {
    let mut node = GpuNode::new(&format!("\u{feff}{}", GRANT_ALL.replace('\n', "\r\n")));
    let step = Step::new(&node);
    step.assert_grants(&node);
    node.site
        .write(POLICY, GRANT_ALL.replace("groups", "gruops"));
    step.call(0, ACQUIRE)
        .refused(&node, "policy cannot be used");
    let check = node.user.sh("slurm-nsys policy check").exits(1);
    assert!(
        check
            .stderr
            .contains("line 5, column 1: unknown key 'gruops'. Did you mean 'groups'?"),
        "{check}"
    );
    fs::remove_file(POLICY).unwrap();
    step.call(0, ACQUIRE).refused(&node, "does not let you");
    node.user
        .sh("for file in /usr/share/slurm-nsys/examples/*.toml; do slurm-nsys policy check $file || exit; done")
        .exits(0);
}

#[test]
fn a_policy_that_is_swapped_midway_is_not_used() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    node.set("faults/nvml-init", "hold");
    let call = step.call(0, ACQUIRE);
    node.await_call("nvml init");
    node.site.write(
        POLICY,
        GRANT_ALL.replace("[dcgm]", "[dcgm]\ndcgmi = '/bin/false'\nhost = 'other'"),
    );
    node.clear_faults();
    // The undo, too, uses what the change used.
    call.granted(&node).release(&node);
    assert_eq!(node.calls("--host 127.0.0.1"), 2);
}

#[test]
fn planted_link_leaves_canary_untouched() {
    let node = GpuNode::new(GRANT_ALL);
    node.site
        .sh("mkdir -p /var/canary && echo canary >/var/canary/file")
        .exits(0);
    let plant = "ln -s /var/canary out; mkdir own; for end in json log nsys-rep; do ln -s /var/canary/file own/rank0000.$end; done";
    node.user.sh(plant).exits(0);
    let profile = "srun -w n1 --exclusive --nsys=nvtx --nsys-gpu-metrics";
    node.user
        .sh(&format!("{profile} --nsys-output=out true"))
        .exits(0)
        .says("cannot write reports");
    node.user
        .sh(&format!(
            "TMPDIR=/var/canary {profile} --nsys-output=own true"
        ))
        .exits(0)
        .says("reports go to");
    node.user
        .sh("srun -w n1 ln -s /var/canary/file /run/slurm-nsys/planted")
        .fails();
    node.site
        .sh("cat /var/canary/*; ls /var/canary")
        .prints("canary\nfile\n");
    node.user
        .sh("rm own/rank0000.*; find . -user root")
        .prints("");
    assert_eq!((node.calls("--pause"), node.user.reported()), (2, vec![0]));
    node.assert_unchanged();
}

#[test]
fn nvml_is_loaded_only_from_its_checked_path() {
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    node.user.write(
        "mock.c",
        "#include <fcntl.h>\n__attribute__((constructor)) void f(void) { creat(\"/var/tmp/loaded\", 0666); }",
    );
    node.user
        .sh("gcc -shared -fPIC -o libnvidia-ml.so.1 mock.c")
        .exits(0);
    let lure = format!(
        "cd {}; export LD_LIBRARY_PATH=$PWD LD_PRELOAD=$PWD/libnvidia-ml.so.1",
        node.user.folder.display()
    );
    step.call(0, &format!("{lure}; {ACQUIRE}"))
        .granted(&node)
        .release(&node);
    node.site.sh("test -e /var/tmp/loaded").exits(1);
    node.user
        .sh("LD_PRELOAD=$PWD/libnvidia-ml.so.1 /bin/true && rm /var/tmp/loaded")
        .exits(0);
    let dynamic = node
        .site
        .sh(&format!("readelf -d {HELPER}"))
        .exits(0)
        .stdout;
    assert!(
        dynamic.contains("libc.so.6") && !dynamic.contains("PATH"),
        "{dynamic}"
    );
}

#[test]
fn a_log_record_is_one_bounded_line() {
    let mut node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    let name = format!(r#"\n\u001b%s\"{}"#, "\u{e9}".repeat(50_000));
    node.site.write(
        POLICY,
        GRANT_ALL.replace("'profilers'", &format!("\"{name}\"")),
    );
    let before = node.audit().len();
    step.call(0, "exec $HELPER acquire 0 0")
        .refused(&node, "cannot be resolved");
    let [line] = &node.audit()[before..] else {
        panic!("{:#?}", node.audit())
    };
    assert!(
        line.len() < 600
            && line.contains("%s")
            && !line.contains('\x1b')
            && line.matches('"').count() == 2,
        "{line}"
    );
}

#[test]
fn a_log_that_is_absent_full_or_a_stream_stops_nothing() {
    struct MovedAside;
    impl Drop for MovedAside {
        fn drop(&mut self) {
            fs::rename("/dev/log.aside", "/dev/log").unwrap();
        }
    }
    let node = GpuNode::new(GRANT_ALL);
    let step = Step::new(&node);
    fs::rename("/dev/log", "/dev/log.aside").unwrap();
    let _put_back = MovedAside;
    step.assert_grants(&node);

    let (unread, sender) = (
        UnixDatagram::bind("/dev/log").unwrap(),
        UnixDatagram::unbound().unwrap(),
    );
    sender.set_nonblocking(true).unwrap();
    while sender.send_to(b"filler", "/dev/log").is_ok() {}
    // The lines wait in the helper until the log is read again.
    let call = step.call(0, ACQUIRE).granted(&node);
    let mut line = [0; 4096];
    unread.set_read_timeout(Some(PATIENCE)).unwrap();
    while !String::from_utf8_lossy(&line).contains("event=grant") {
        unread.recv(&mut line).unwrap();
    }
    call.release(&node);

    fs::remove_file("/dev/log").unwrap();
    let stream = UnixListener::bind("/dev/log").unwrap();
    step.assert_grants(&node);
    assert!(
        std::io::read_to_string(stream.accept().unwrap().0)
            .unwrap()
            .contains("event=grant")
    );
}
