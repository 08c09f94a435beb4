//! Node n1 with the GPU doubles, for one test alone. It starts at perf level 3, with persistence
//! mode off and DCGM at work.

use super::site::as_root;
use super::{Background, Output, POLICY, Site, User, wait_until};
use std::fs;

pub const LEASES: &str = "/nodes/n1/run/leases-1";
const DOUBLES: &str = "/nodes/n1/gpu";
const PARANOID: &str = "/nodes/n1/paranoid";
const UNITS: [(&str, &str); 2] = [
    ("nvidia-persistenced.service", "inactive"),
    ("nvidia-dcgm-exporter.service", "active 1"),
];

/// Ends inside its rule, so that a test can add keys.
pub const GRANT_ALL: &str = "version = 1
[dcgm]
stop_units = ['nvidia-dcgm-exporter.service']
[[rule]]
groups = ['profilers']
persistenced = true
dcgm_pause = 'always'
perf_node_level = 0
";

pub fn gpu(number: usize) -> String {
    format!("GPU-{number}0c0ffee-1111-2222-3333-444444444444")
}

pub struct GpuNode {
    pub user: User,
    pub site: Site,
    /// Lines of the log from before this test.
    old_audit: usize,
}

pub fn names_in(folder: &str) -> Vec<String> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = files
        .map(|file| file.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}

/// All that differs on a node from the start of a `GpuNode`.
pub fn changes_on(node: &str) -> Vec<String> {
    let read = |name: &str| fs::read_to_string(format!("/nodes/{node}/{name}")).unwrap_or_default();
    let state = |text: &str| text.split(' ').next().unwrap_or_default().to_owned();
    let units = UNITS.iter().map(|(unit, start)| {
        (
            unit,
            state(start),
            state(&read(&format!("gpu/units/{unit}"))),
        )
    });
    let units = units
        .filter(|(_, start, now)| start != now)
        .map(|(unit, _, now)| format!("{unit} {now}"));
    let level = Some(read("paranoid"))
        .filter(|level| level.trim() != "3")
        .map(|level| format!("level {}", level.trim()));
    names_in(&format!("/nodes/{node}/gpu/changed"))
        .into_iter()
        .chain(units)
        .chain(level)
        .collect()
}

fn whole_audit() -> Vec<String> {
    let log = as_root(
        "grep -a 'slurm-nsys\\[' /var/log/syslog || { journalctl --sync; journalctl -o cat -t slurm-nsys SYSLOG_FACILITY=10; }",
    );
    log.stdout.lines().map(String::from).collect()
}

impl GpuNode {
    pub fn new(policy: &str) -> GpuNode {
        let mut site = Site::alone();
        site.write(POLICY, policy);
        site.write(PARANOID, "3\n");
        let leftovers =
            "changed/* seen/* allowed processes no-persistence-mode driver/nvidia/capabilities/*";
        site.sh(&format!("cd {DOUBLES} && rm -f {leftovers} {LEASES}/*"))
            .exits(0);
        let node = GpuNode {
            user: User::at(&site),
            site,
            old_audit: whole_audit().len(),
        };
        for (unit, state) in UNITS {
            node.set(&format!("units/{unit}"), state);
        }
        let defaults = [
            ("model", "a100"),
            ("calls", ""),
            ("driver/nvidia/params", "RmProfilingAdminOnly: 0\n"),
        ];
        for (name, text) in defaults {
            node.set(name, text);
        }
        node
    }

    /// Writes a file of the doubles.
    pub fn set(&self, name: &str, text: &str) {
        fs::write(format!("{DOUBLES}/{name}"), text).unwrap();
    }

    pub fn get(&self, name: &str) -> String {
        fs::read_to_string(format!("{DOUBLES}/{name}")).unwrap_or_default()
    }

    pub fn clear_faults(&self) {
        for name in names_in(&format!("{DOUBLES}/faults")) {
            fs::remove_file(format!("{DOUBLES}/faults/{name}")).unwrap();
        }
    }

    /// How many of root's calls to the doubles hold this text.
    pub fn calls(&self, text: &str) -> usize {
        self.get("calls")
            .lines()
            .filter(|line| line.contains(text))
            .count()
    }

    pub fn await_call(&self, text: &str) {
        wait_until(&format!("{text} is called"), || self.calls(text) > 0);
    }

    /// What root's last such call inherited: the values of one field.
    pub fn seen(&self, call: &str, field: &str) -> Vec<String> {
        let text = self.get(&format!("seen/{call}"));
        assert!(!text.is_empty(), "{call} was never called");
        text.lines()
            .filter_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
            .collect()
    }

    /// Runs one command on the node, as root.
    pub fn as_operator(&self, script: &str) -> Output {
        self.site.sh(&format!(
            "nsenter -m -u -t $(cat /run/slurmd-n1.pid 2>/dev/null || echo 1) {script}"
        ))
    }

    pub fn audit(&self) -> Vec<String> {
        whole_audit().split_off(self.old_audit)
    }

    pub fn level(&self) -> i32 {
        fs::read_to_string(PARANOID)
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    }

    pub fn set_level(&self, level: i32) {
        fs::write(PARANOID, format!("{level}\n")).unwrap();
    }

    pub fn is_paused(&self) -> bool {
        self.changes().iter().any(|change| change == "dcgm-paused")
    }

    pub fn entries(&self) -> Vec<String> {
        names_in(LEASES)
    }

    pub fn holders(&self) -> usize {
        self.entries()
            .iter()
            .filter(|entry| entry.starts_with("holder"))
            .count()
    }

    /// All that differs from the start.
    pub fn changes(&self) -> Vec<String> {
        changes_on("n1")
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        assert_eq!(
            (self.changes(), self.entries()),
            (Vec::new(), Vec::new()),
            "{:#?}",
            self.audit()
        );
    }

    #[track_caller]
    pub fn assert_all_taken(&self) {
        let changes = self.changes();
        let taken = [
            "dcgm-paused",
            "daemon-holds-0",
            "nvidia-dcgm-exporter.service inactive",
            "level ",
        ];
        assert!(
            taken
                .iter()
                .all(|one| changes.iter().any(|change| change.starts_with(one))),
            "{changes:?} {:#?}",
            self.audit()
        );
    }

    #[track_caller]
    pub fn await_unchanged(&self) {
        wait_until("the leases are gone", || self.entries().is_empty());
        self.assert_unchanged();
    }

    /// The id of a new exclusive job that has no step yet.
    pub fn allocate_whole(&self) -> String {
        self.user
            .sh("salloc -w n1 --exclusive --no-shell 2>&1 | grep -m1 -oP 'allocation \\K\\d+'")
            .stdout
            .trim()
            .into()
    }

    /// Starts a step that profiles until `finish(name)`, and gives its id.
    pub fn start(&self, name: &str, options: &str) -> (String, Background) {
        let program = format!(
            "echo $SLURM_JOB_ID.$SLURM_STEP_ID $SLURM_TASK_PID >{name}; until [ -e {name}.done ]; do sleep 0.1; done"
        );
        let step = self.user.start(&format!(
            "srun -w n1 --nsys=nvtx {options} sh -c '{program}'"
        ));
        (
            self.user.await_line(name).split(' ').next().unwrap().into(),
            step,
        )
    }

    /// Starts a step of user2 like [`GpuNode::start`]. It ends when the returned user makes the file
    /// `done`.
    pub fn start_as_user2(&self, prefix: &str, options: &str) -> (User, Background) {
        let user = User::named(&self.site, "user2");
        let step = user.start(&format!(
            "{prefix} srun -w n1 {options} sh -c 'echo >up; until [ -e done ]; do sleep 0.1; done'"
        ));
        user.await_line("up");
        (user, step)
    }

    pub fn runner_pid(&self, name: &str) -> String {
        self.user.await_line(name).split(' ').nth(1).unwrap().into()
    }

    pub fn finish(&self, name: &str, step: Background) -> Output {
        self.user.write(&format!("{name}.done"), "");
        step.finish()
    }
}

impl Drop for GpuNode {
    fn drop(&mut self) {
        self.clear_faults();
        self.site.sh("scancel -s CONT -p main; scancel -p main; while squeue -h | grep -q .; do sleep 0.1; done");
        self.as_operator("slurm-nsys restore");
    }
}
