//! Calls the installed helper as a program in a real step could.

use super::{Background, GpuNode, PATIENCE, gpu};
use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

pub const HELPER: &str = "/usr/libexec/slurm-nsys/helper";
/// Asks for everything.
pub const ACQUIRE: &str = "exec $HELPER acquire $TASK 0 persistence dcgm $GPU";
const AS_USER1: &str = "setpriv --reuid=user1 --regid=user1 --init-groups";

/// An exclusive step of four tasks that asked for all leases, and has given them back.
pub struct Step {
    pub id: String,
    /// Of its record.
    pub folder: String,
    /// Of one of its tasks.
    pub pid: String,
    cgroup: String,
    _srun: Background,
}

pub struct Call {
    socket: UnixStream,
    /// As /proc shows it.
    helpers_end: std::path::PathBuf,
    first_process: Child,
}

impl Step {
    pub fn new(node: &GpuNode) -> Step {
        Step::with(
            node,
            "--exclusive --nsys-gpu-metrics --nsys-sample=kernel --nsys-use=/none",
        )
    }

    /// It leaves room on the node, and asks for perf alone.
    pub fn shared(node: &GpuNode) -> Step {
        Step::with(node, "--nsys-sample=kernel --nsys-use=/none")
    }

    pub fn with(node: &GpuNode, options: &str) -> Step {
        let program = "echo $SLURM_JOB_ID.$SLURM_STEP_ID $$ >task$SLURM_PROCID; exec sleep 1000";
        node.user.sh("rm -f task?").exits(0);
        let _srun = node
            .user
            .start(&format!("srun -w n1 -n4 {options} sh -c '{program}'"));
        let lines: Vec<String> = (0..4)
            .map(|task| node.user.await_line(&format!("task{task}")))
            .collect();
        let (id, pid) = lines[0].split_once(' ').unwrap();
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        let mut line = cgroups
            .lines()
            .find(|line| line.contains("/step_"))
            .unwrap()
            .splitn(3, ':')
            .skip(1);
        let cgroup = format!(
            "/sys/fs/cgroup/{}{}",
            line.next().unwrap(),
            line.next().unwrap()
        );
        let folder = node
            .site
            .sh(&format!("echo -n /nodes/n1/run/steps/{id}.*"))
            .stdout;
        node.await_unchanged();
        node.site.sh("rm -f /nodes/n1/gpu/seen/*").exits(0);
        node.set("calls", "");
        Step {
            id: id.into(),
            folder,
            pid: pid.into(),
            cgroup,
            _srun,
        }
    }

    /// Lets the task have another answer, for which the helper asks NVML anew.
    pub fn forget(&self, task: u32) {
        for name in [
            format!("task-{task}"),
            format!("persistent-{task}"),
            format!("cgroup-{task}"),
            "once-name".into(),
        ]
        .into_iter()
        .chain((0..8).map(gpu))
        {
            let _ = fs::remove_file(format!("{}/{name}", self.folder));
        }
    }

    /// Runs the script inside the step, through root's command `entry`, with the socket on its stdin.
    pub fn call_through(&self, entry: &str, task: u32, script: &str) -> Call {
        // A child that another thread starts meanwhile would have this socket until its exec, and `signal` would hit it.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let (socket, theirs) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let helpers_end = fs::read_link(format!("/proc/self/fd/{}", theirs.as_raw_fd())).unwrap();
        let enter = format!(
            "echo $$ >{}/cgroup.procs && exec nsenter -m -u -t {} {entry} bash --norc -c \"$0\"",
            self.cgroup, self.pid
        );
        let mut command = Command::new("sh");
        command.args(["-c", &enter, script]).envs([
            ("HELPER", HELPER),
            ("TASK", &task.to_string()),
            ("GPU", &gpu(0)),
        ]);
        let first_process = command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Call {
            socket,
            helpers_end,
            first_process,
        }
    }

    /// As user1, and for a task that has had its answer only if the test has seen to that.
    pub fn call_again(&self, task: u32, script: &str) -> Call {
        self.call_through(AS_USER1, task, script)
    }

    pub fn call(&self, task: u32, script: &str) -> Call {
        self.forget(task);
        self.call_again(task, script)
    }

    /// The twin of each refusal: the plain call gets all three leases, and gives them back.
    #[track_caller]
    pub fn assert_grants(&self, node: &GpuNode) {
        self.call(0, ACQUIRE).granted(node).release(node);
    }
}

/// programs/broker_client.py, inside a step.
pub struct Client(Call);

impl Client {
    pub fn new(node: &GpuNode, step: &Step) -> Client {
        let mut client = Client(step.call(
            0,
            &format!(
                "exec python3 {}/broker_client.py",
                node.user.folder.display()
            ),
        ));
        assert_eq!(client.eval("'ready'"), "ready", "{:#?}", node.audit());
        client
    }

    pub fn send(&mut self, expression: &str) {
        writeln!(self.0.socket, "{expression}").unwrap();
    }

    pub fn line(&mut self) -> String {
        self.0.line()
    }

    pub fn eval(&mut self, expression: &str) -> String {
        self.send(expression);
        self.line()
    }

    pub fn end(self) {
        assert_eq!(self.0.end(), Some(0));
    }
}

impl Call {
    /// Its fields, a line each. Empty if the helper ended without one.
    pub fn reply(&mut self) -> String {
        self.read_until(b"end=\0")
    }

    /// From a script that talks on the socket itself.
    pub fn line(&mut self) -> String {
        self.read_until(b"\n").trim_end().into()
    }

    fn read_until(&mut self, end: &[u8]) -> String {
        let (mut bytes, mut byte) = (Vec::new(), [0]);
        while !bytes.ends_with(end) && self.socket.read(&mut byte).unwrap() == 1 {
            bytes.push(byte[0]);
        }
        String::from_utf8_lossy(&bytes).replace('\0', "\n")
    }

    #[track_caller]
    pub fn granted(mut self, node: &GpuNode) -> Call {
        assert_eq!(
            self.reply(),
            "denied=false\nlease=persistenced\nlease=dcgm\nlease=perf_node_level:1\nend=\n"
        );
        node.assert_all_taken();
        self
    }

    #[track_caller]
    pub fn refused(mut self, node: &GpuNode, reason: &str) -> String {
        let reply = self.reply();
        assert!(
            reply.contains(reason) && !reply.contains("lease="),
            "{reason:?} in {reply}"
        );
        node.assert_unchanged();
        self.end();
        reply
    }

    /// The processes that have the helper's end of the socket.
    pub fn pids(&self) -> Vec<String> {
        let has_it = |process: &fs::DirEntry| {
            let mut fds = fs::read_dir(process.path().join("fd"))
                .into_iter()
                .flatten()
                .flatten();
            fds.any(|fd| fs::read_link(fd.path()).is_ok_and(|target| target == self.helpers_end))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(has_it)
            .map(|process| process.file_name().into_string().unwrap())
            .collect()
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        for pid in self.pids().iter().filter_map(|pid| pid.parse().ok()) {
            let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal);
        }
    }

    pub fn let_go(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    /// Lets go, and waits for the helper to end. Gives the status of the script.
    pub fn end(mut self) -> Option<i32> {
        self.let_go();
        self.socket.read_to_end(&mut Vec::new()).unwrap();
        self.first_process.wait().unwrap().code()
    }

    #[track_caller]
    pub fn release(self, node: &GpuNode) {
        self.end();
        node.assert_unchanged();
    }
}
