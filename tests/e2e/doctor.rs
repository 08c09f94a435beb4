//! `slurm-nsys doctor`, on nodes with no GPU. Those that need one, or the helper, are in `privileged`.

use crate::support::{Output, User, wait_until};
use serde_json::Value;

pub const DOCTOR: &str = "slurm-nsys doctor --json";
pub const IN_JOB: &str = "srun -w n1 slurm-nsys doctor --json";

pub struct Report {
    pub json: Value,
    pub output: Output,
}

impl Report {
    /// Checks what holds for every report.
    #[track_caller]
    pub fn of(output: Output) -> Report {
        let json: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}{output}"));
        assert!(
            json["format_version"] == 1 && json["state"] == json["findings"][0]["state"],
            "{output}"
        );
        let report = Report {
            output: output.exits((json["state"] == "problem").into()),
            json,
        };
        for finding in report
            .findings()
            .filter(|finding| finding["state"] != "ok" && finding["state"] != "note")
        {
            let has_fix = finding["fix"].as_str().is_some_and(|fix| !fix.is_empty());
            assert!(
                has_fix && (finding["who"] == "user" || finding["who"] == "operator"),
                "{finding}"
            );
        }
        report
    }

    /// On a busy machine a probe can run out of time, so it asks again.
    #[track_caller]
    pub fn settled(run: impl Fn() -> Output) -> Report {
        let mut outputs = std::iter::repeat_with(&run).take(10);
        Report::of(
            outputs
                .find(|output| !output.stdout.contains("did not answer"))
                .unwrap_or_else(&run),
        )
    }

    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.json["findings"].as_array().unwrap().iter()
    }

    /// Empty if there is no such finding.
    pub fn state(&self, id: &str) -> &str {
        self.findings()
            .find(|finding| finding["id"] == id)
            .map_or("", |finding| finding["state"].as_str().unwrap())
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Report {
        Report {
            output: self.output.exits(code),
            ..self
        }
    }

    /// The text is looked for in `EVIDENCE [WHO] FIX`.
    fn is(finding: &Value, state: &str, id: &str, text: &str) -> bool {
        let [evidence, who, fix] =
            ["evidence", "who", "fix"].map(|key| finding[key].as_str().unwrap_or_default());
        finding["state"] == state
            && finding["id"] == id
            && format!("{evidence} [{who}] {fix}").contains(text)
    }

    #[track_caller]
    pub fn has(self, state: &str, id: &str, text: &str) -> Report {
        assert!(
            self.findings().any(|one| Report::is(one, state, id, text)),
            "{state} {id} {text:?}{}",
            self.output
        );
        self
    }

    #[track_caller]
    pub fn begins(self, state: &str, id: &str, text: &str) -> Report {
        assert!(
            Report::is(&self.json["findings"][0], state, id, text),
            "{state} {id} {text:?}{}",
            self.output
        );
        self
    }

    /// The runner has printed this finding, word for word.
    #[track_caller]
    pub fn echoed_by(self, id: &str, run: Output) -> Report {
        let finding = self.findings().find(|finding| finding["id"] == id).unwrap();
        run.says(&format!(
            "{} {}",
            finding["evidence"].as_str().unwrap(),
            finding["fix"].as_str().unwrap()
        ));
        self
    }
}

#[track_caller]
pub fn doctor(user: &User, script: &str) -> Report {
    Report::settled(|| user.sh(script))
}

/// Puts a script in front of the real nsys. `PATH=$PWD/bin:$PATH` chooses it.
pub fn wrap_nsys(user: &User, script: &str) {
    user.sh("mkdir -p bin").exits(0);
    user.write(
        "bin/nsys",
        format!("#!/bin/sh\n{script}\nexec /opt/nsys/bin/nsys \"$@\"\n"),
    );
}

/// The report with a copy of Slurm's files, which the script has changed.
fn with_conf(user: &User, script: &str) -> Report {
    let copy = "rm -rf etc; mkdir -p etc/d; cp /etc/slurm/{slurm,cgroup}.conf etc; cd etc";
    let ours = "SO=/usr/lib/slurm-nsys/spank_nsys.so; echo optional $SO >plugstack.conf";
    user.sh(&format!("{copy}; {ours}; {script}")).exits(0);
    doctor(user, &format!("SLURM_CONF=$PWD/etc/slurm.conf {DOCTOR}"))
}

#[test]
fn a_healthy_cluster_gets_a_short_screen_and_status_0_on_the_login_node_and_in_a_job() {
    let user = User::new();
    let version = user
        .sh("nsys --version")
        .stdout
        .split_whitespace()
        .last()
        .unwrap()
        .to_owned();
    let slurm = user
        .sh("srun --version | grep -oP '\\d+\\.\\d+' | head -1")
        .stdout
        .trim()
        .to_owned();
    let login = (doctor(&user, DOCTOR)
        .exits(0)
        .has("note", "gpu.driver", "no NVIDIA driver"))
    .has("ok", "plugin.version", &slurm)
    .has("ok", "nsys.found", &version)
    .has("ok", "nsys.importer", "QdstrmImporter");
    assert_eq!(
        (&login.json["compute_node"], login.state("helper")),
        (&false.into(), "")
    );
    let job = doctor(&user, IN_JOB)
        .exits(0)
        .has("ok", "helper", "not needed")
        .has("ok", "programs", "/usr/libexec");
    assert!(
        job.json["compute_node"] == true && job.json["job"].is_u64() && job.json["node"] == "n1",
        "{}",
        job.output
    );

    let screen = user.sh("slurm-nsys doctor").exits(0);
    assert!(
        screen.stdout.starts_with("login: no problem found") && screen.stdout.lines().count() < 24,
        "{screen}"
    );
    user.sh("slurm-nsys doctor --jsno")
        .exits(2)
        .complains("--json");
    let closed = "import os, subprocess as s; r, w = os.pipe(); os.close(r); exit(s.call(['slurm-nsys', 'doctor'], stdout=w))";
    assert_eq!(
        user.sh(&format!("python3 -c \"{closed}\"")).exits(0).stderr,
        ""
    );
    doctor(&user, &format!("trap '' CHLD; exec {DOCTOR}")).has("ok", "nsys.found", &version);
}

#[test]
fn under_sudo_the_lost_conda_environment_comes_first_with_the_srun_line() {
    let user = User::new();
    // As sudo does it: it stays the parent, with the user's variables, and gives its child a clean set.
    let sudo = |before: &str| {
        let child = format!("env -i SUDO_USER=user1 SUDO_UID=2001 PATH=/usr/bin {DOCTOR}");
        Report::settled(|| user.as_root(&format!("{before} sh -c '{child}; exit $?'")))
    };
    (sudo("CONDA_PREFIX=/home/user1/envs/ml").exits(1))
        .begins(
            "problem",
            "sudo",
            "dropped the conda environment /home/user1/envs/ml, and is not needed",
        )
        .has(
            "problem",
            "sudo",
            "[user] As user1, with no sudo, run: srun --nsys PROGRAM",
        )
        .has("warning", "nsys.found", "not on the job's PATH");
    sudo("").exits(0).begins("warning", "sudo", "srun --nsys");
    assert_eq!(
        doctor(&user, &format!("SUDO_USER=user2 {DOCTOR}")).state("sudo"),
        ""
    );
}

#[test]
fn a_julia_project_with_cuda_jl_5_2_comes_first_in_the_runners_words() {
    let user = User::new();
    let manifest = |version: &str| {
        user.write(
            "Manifest.toml",
            format!("[[deps.CUDA]]\nversion = \"{version}\"\n"),
        )
    };
    user.write("Project.toml", "");
    manifest("5.2.0");
    (doctor(&user, IN_JOB)
        .exits(1)
        .begins("problem", "julia.cuda", "CUDA.jl 5.2.0"))
    .has(
        "problem",
        "julia.cuda",
        "[user] Write CUDA.@profile external=true",
    )
    .echoed_by(
        "julia.cuda",
        user.sh("JULIA_PROJECT=$PWD srun --nsys=nvtx --nsys-sample=none true"),
    );
    doctor(&user, &format!("export JULIA_PROJECT=$PWD; cd /; {DOCTOR}")).begins(
        "problem",
        "julia.cuda",
        "5.2.0",
    );
    let as_root =
        Report::settled(|| user.as_root(&format!("cd {}; {DOCTOR}", user.folder.display())));
    assert_eq!(as_root.exits(0).state("julia.cuda"), "");
    manifest("5.3.2");
    doctor(&user, DOCTOR)
        .exits(0)
        .has("ok", "julia.cuda", "CUDA.jl 5.3.2");
}

#[test]
fn the_plugstack_is_read_as_srun_reads_it() {
    let user = User::new();
    let cases = [
        (
            "echo \"\toptional  $SO # ours\" >d/a.conf; echo 'include d/*.conf' >plugstack.conf",
            "ok",
            "d/a.conf:1",
        ),
        (
            "mv plugstack.conf other; echo PlugStackConfig=$PWD/other >>slurm.conf",
            "ok",
            "other:1",
        ),
        (
            "sed -i s/optional/required/ plugstack.conf",
            "warning",
            "Make it optional",
        ),
        (
            "echo optional $SO >>plugstack.conf",
            "warning",
            "plugstack.conf:2",
        ),
        (
            "sed -i 's/^/#/' plugstack.conf",
            "problem",
            "to it: include /usr/share/slurm-nsys/*.conf",
        ),
        (
            "mv plugstack.conf d/a.bak; echo 'include d/*.conf' >plugstack.conf",
            "problem",
            "nor a file that it includes",
        ),
        (
            "sed -i 's/$/\\r/' plugstack.conf",
            "problem",
            "plugstack.conf:1 ends in a carriage return",
        ),
        (
            "mv plugstack.conf d/a.conf; printf 'include d/*.conf\\r\\n' >plugstack.conf",
            "problem",
            "carriage return",
        ),
        (
            "sed -i s/optional/Optional/ plugstack.conf",
            "problem",
            "Slurm ignores",
        ),
    ];
    for (script, state, text) in cases {
        with_conf(&user, script).has(state, "plugin.listed", text);
        let help = user.sh("SLURM_CONF=$PWD/etc/slurm.conf srun --help");
        assert_eq!(
            help.stdout.contains("--nsys-ranks"),
            state != "problem",
            "{script}"
        );
    }
    with_conf(&user, "echo include plugstack.conf >>plugstack.conf").has(
        "ok",
        "plugin.version",
        "this Slurm",
    );
    doctor(
        &user,
        &format!("SLURM_CONF=/none; export SLURM_CONF; timeout -k 1 20 {DOCTOR}"),
    )
    .has("unknown", "slurm.config", "/none cannot be read");
}

#[test]
fn a_plugin_for_another_slurm_is_found_without_being_loaded_and_so_is_one_behind_pyxis() {
    let user = User::new();
    user.write(
        "old.c",
        "int creat(const char *, int);\nconst unsigned plugin_version = 0x150805;\n\
         __attribute__((constructor)) void loaded(void) { creat(\"loaded\", 0600); }\n",
    );
    let own = "echo optional $PWD/spank_nsys.so >plugstack.conf";
    with_conf(
        &user,
        &format!("gcc -shared -o spank_nsys.so ../old.c; {own}"),
    )
    .begins(
        "problem",
        "plugin.version",
        "is built for Slurm 21.08, and this is",
    )
    .has(
        "problem",
        "plugin.version",
        "[operator] Build and install it again: make install SLURM_VERSION=2",
    );
    assert!(!user.folder.join("loaded").exists());
    with_conf(&user, own).begins("problem", "plugin.version", "No such file");
    with_conf(&user, &format!("head -c 999 $SO >spank_nsys.so; {own}")).begins(
        "problem",
        "plugin.version",
        "not a plugin",
    );
    with_conf(&user, &format!("mkfifo spank_nsys.so; {own}")).begins(
        "problem",
        "plugin.version",
        "not a regular file",
    );

    let pyxis = |name: &str| {
        let include = "mv plugstack.conf d/nsys.conf; echo \"include $PWD/d/*\" >plugstack.conf";
        with_conf(
            &user,
            &format!("{include}; echo required /usr/lib/spank_pyxis.so >d/{name}"),
        )
    };
    pyxis("10-pyxis.conf").begins("problem", "plugin.order", "d/10-pyxis.conf:1");
    pyxis("pyxis.conf")
        .exits(0)
        .has("ok", "plugin.order", "ahead of pyxis");
}

#[test]
fn settings_that_send_signals_to_nsys_are_named() {
    let user = User::new();
    with_conf(&user, "echo SignalChildrenProcesses=yes >>cgroup.conf").begins(
        "warning",
        "slurm.signals",
        "etc/cgroup.conf",
    );
    with_conf(
        &user,
        "sed -i /Proctrack/d slurm.conf; echo ProctrackType=proctrack/linuxproc >d/p; echo Include d/p >>slurm.conf",
    )
    .begins("warning", "slurm.tracking", "proctrack/linuxproc, so Slurm's signals hit nsys itself");
}

#[test]
fn an_nsys_that_is_missing_broken_or_without_its_importer_is_told_apart() {
    let user = User::new();
    let run = user.sh("PATH=/usr/bin srun -w n1 --nsys true");
    doctor(&user, &format!("PATH=/usr/bin {IN_JOB}"))
        .begins("problem", "nsys.found", "PATH")
        .echoed_by("nsys.found", run);
    doctor(&user, &format!("PATH=/usr/bin {DOCTOR}"))
        .exits(0)
        .begins("warning", "nsys.found", "Load its module");

    let with = |script: &str| {
        wrap_nsys(&user, script);
        doctor(&user, &format!("PATH=$PWD/bin:$PATH {IN_JOB}"))
    };
    with("printf 'no \\033[2Jlibfoo' >&2; exit 127").begins(
        "problem",
        "nsys.found",
        "failed (\"no \\u{1b}[2Jlibfoo\")",
    );
    with("echo version 2024.1; exit")
        .begins("problem", "nsys.found", "lists no --trace")
        .echoed_by(
            "nsys.found",
            user.sh("PATH=$PWD/bin:$PATH srun -w n1 --nsys true"),
        );
    with("")
        .exits(0)
        .begins("warning", "nsys.importer", "no QdstrmImporter was found");
    let unlink = "gcc -shared -o libgone.so -xc /dev/null && echo 'int main() {}' | gcc -o bin/QdstrmImporter -xc - \
        -Wl,--no-as-needed -L. -lgone";
    user.sh(unlink).exits(0);
    with("").begins("warning", "nsys.importer", "libgone.so");
}

#[test]
fn scratch_that_cannot_be_used_or_has_little_room_is_named() {
    let user = User::new();
    user.sh("mkdir 'a b'").exits(0);
    doctor(&user, &format!("TMPDIR=\"$PWD/a b\" {IN_JOB}")).has(
        "warning",
        "scratch",
        "a b on n1 for scratch: invalid",
    );
    let with_tmp = |options: &str| {
        let as_user = format!("setpriv --reuid=user1 --regid=user1 --init-groups {DOCTOR}");
        Report::settled(|| {
            user.as_root(&format!(
                "unshare -mu sh -c 'hostname n1; mount -t tmpfs -o {options} none /tmp && {as_user}'"
            ))
        })
    };
    with_tmp("size=200m")
        .exits(0)
        .begins("warning", "scratch", "/tmp has only");
    with_tmp("size=10m").begins("problem", "scratch", "less than 64 MiB free");
    with_tmp("size=2g,mode=755")
        .begins("problem", "scratch", "permission denied")
        .has("ok", "nsys.found", "version");
    let closed = format!(
        "mkdir -p -m 755 /var/tmp/closed; unshare -u sh -c 'hostname n1; TMPDIR=/var/tmp/closed {DOCTOR}'"
    );
    Report::settled(|| user.as_root(&closed)).has(
        "warning",
        "scratch",
        "closed on n1 for scratch: permission denied",
    );
}

#[test]
fn no_file_is_left_and_an_nsys_that_hangs_is_reported_and_ended_with_its_children() {
    let user = User::new();
    let places = "/tmp /var/tmp /dev/shm /root /home/user2";
    let as_user = "HOME=/home/user2 setpriv --reuid=user2 --regid=user2 --init-groups";
    let script = format!(
        "for place in {places}; do mount -t tmpfs none $place || exit; done; cd /tmp
        {{ {DOCTOR} && {as_user} {DOCTOR}; }} | grep -c nsys.found; find {places} -mindepth 1"
    );
    user.as_root(&format!("unshare -m sh -c '{script}'"))
        .exits(0)
        .prints("2\n");

    wrap_nsys(
        &user,
        "touch $HOME/a $TMPDIR/b; sleep 1000 & echo $$ $! $HOME $TMPDIR >seen; wait",
    );
    let is_clean = || {
        let seen = user.await_line("seen");
        let [nsys, child, home, tmp] = seen.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{seen}")
        };
        user.sh(&format!("rm seen && ! ls -d {home} && ! ls -d {tmp}"))
            .exits(0);
        wait_until("nsys has ended", || {
            user.sh(&format!("ps -o stat= -p {nsys},{child} | grep -v Z"))
                .stdout
                .is_empty()
        });
    };
    (Report::of(user.sh(&format!("PATH=$PWD/bin:$PATH {DOCTOR}"))).exits(0)).has(
        "unknown",
        "nsys.found",
        "bin/nsys did not answer within 1.5 s",
    );
    is_clean();
    let stop = "until [ -s seen ]; do sleep 0.05; done; kill $!; wait $!";
    user.sh(&format!("PATH=$PWD/bin:$PATH {DOCTOR} & {stop}"));
    is_clean();
}

#[test]
fn root_runs_nothing_of_a_users_and_runs_its_own_nsys_as_nobody() {
    let user = User::new();
    let folder = user.folder.display();
    wrap_nsys(&user, &format!("touch {folder}/ran"));
    user.write("bin/squeue", format!("#!/bin/sh\ntouch {folder}/ran\n"));
    user.sh("cp /etc/slurm/slurm.conf .").exits(0);
    let as_root = |variables: &str| {
        Report::settled(|| user.as_root(&format!("cd {folder}; {variables} {DOCTOR}")))
    };
    (as_root(&format!(
        "PATH={folder}/bin:$PATH SLURM_CONF={folder}/slurm.conf"
    ))
    .exits(0))
    .begins("unknown", "nsys.found", "/home/user1 is not owned by root")
    .has("ok", "plugin.listed", "/etc/slurm/")
    .has("ok", "plugin.version", "this Slurm");
    assert!(!user.folder.join("ran").exists());

    let own = "/usr/local/doctor-test";
    let tell = "echo $(id -u) $(id -G) $PWD ${OF_A_USER:-clean}; exit 1";
    user.as_root(&format!(
        "mkdir -p {own}; printf '#!/bin/sh\\n%s' '{tell}' >{own}/nsys; chmod 755 {own} {own}/nsys"
    ))
    .exits(0);
    as_root(&format!("OF_A_USER=1 PATH={own}:$PATH")).has(
        "problem",
        "nsys.found",
        "65534 65534 / clean",
    );
    user.as_root(&format!("chmod 750 {own}")).exits(0);
    as_root(&format!("PATH={own}:$PATH"))
        .exits(0)
        .has("unknown", "nsys.found", "is closed");
    user.as_root(&format!("rm -r {own}")).exits(0);
}
