//! An ordinary user, at work in a folder that belongs to one test.

use super::site::{self, Site};
use super::{Output, PATIENCE, Rank, evidence, wait_until};
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::RwLockReadGuard;

/// The real importer, as a word of a script.
pub const IMPORTER: &str = "$(ls /opt/nsys/*/QdstrmImporter)";

/// Each is put into every test's folder.
const PROGRAMS: [(&str, &str); 12] = [
    (
        "fill_export.py",
        include_str!("../../programs/fill_export.py"),
    ),
    ("waitall.c", include_str!("../../programs/waitall.c")),
    ("container.c", include_str!("../../programs/container.c")),
    ("flood.c", include_str!("../../programs/flood.c")),
    ("held_up.c", include_str!("../../programs/held_up.c")),
    ("profile.jl", include_str!("../../programs/profile.jl")),
    ("allreduce.c", include_str!("../../programs/allreduce.c")),
    (
        "broker_client.py",
        include_str!("../../programs/broker_client.py"),
    ),
    ("setuid.c", include_str!("../../programs/setuid.c")),
    ("ranges.c", include_str!("../../programs/ranges.c")),
    ("signals.py", include_str!("../../programs/signals.py")),
    ("test.jl", include_str!("../../programs/test.jl")),
];

pub struct User {
    pub folder: PathBuf,
    pub uid: u32,
    name: &'static str,
    _shares_the_cluster: Option<RwLockReadGuard<'static, ()>>,
}

/// A script that runs beside the test.
pub struct Background(String, Child);

impl Background {
    pub fn finish(self) -> Output {
        let output = Output::new(&self.0, self.1.wait_with_output().unwrap());
        evidence::remember(&output);
        output
    }
}

impl User {
    pub fn new() -> User {
        User::with("user1", Some(site::share()))
    }

    /// One guard serves them all: a second could wait for ever behind a test that wants to be alone.
    pub fn several<const N: usize>() -> [User; N] {
        std::array::from_fn(|index| User::with("user1", (index == 0).then(site::share)))
    }

    /// For a test that has the cluster to itself.
    pub fn at(site: &Site) -> User {
        User::named(site, "user1")
    }

    pub fn named(_: &Site, name: &'static str) -> User {
        User::with(name, None)
    }

    fn with(name: &'static str, guard: Option<RwLockReadGuard<'static, ()>>) -> User {
        let uid = nix::unistd::User::from_name(name)
            .unwrap()
            .unwrap()
            .uid
            .as_raw();
        let folder = tempfile::Builder::new()
            .prefix("test-")
            .tempdir_in(format!("/home/{name}"))
            .unwrap()
            .keep();
        chown(&folder, Some(uid), Some(uid)).unwrap();
        let user = User {
            folder,
            uid,
            name,
            _shares_the_cluster: guard,
        };
        for (name, text) in PROGRAMS {
            user.write(name, text);
        }
        user
    }

    /// Writes an executable file.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.join(name);
        // Through another process: a file that a thread of ours holds open for writing
        // would be inherited by other threads' children, and could not be executed.
        let draft = tempfile::NamedTempFile::new().unwrap();
        fs::write(&draft, content).unwrap();
        // The copy brings its owner and mode along, because a job may remove it as soon as it exists.
        chown(&draft, Some(self.uid), Some(self.uid)).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(
            Command::new("cp")
                .arg("--preserve=mode,ownership")
                .arg(draft.path())
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Waits for a job to write a whole line into the file.
    #[track_caller]
    pub fn await_line(&self, name: &str) -> String {
        let is_there =
            || fs::read_to_string(self.folder.join(name)).is_ok_and(|text| text.ends_with('\n'));
        wait_until(&format!("{name} is written"), is_there);
        self.read(name).trim_end().into()
    }

    /// `bash -c SCRIPT` with a time limit, started through `prefix`.
    pub fn command(&self, prefix: &[&str], script: &str) -> Command {
        let mut command = Command::new("timeout");
        command
            .args(["-k", "5", &PATIENCE.as_secs().to_string()])
            .args(prefix);
        command.args([
            "setpriv",
            "--init-groups",
            "--reuid",
            self.name,
            "--regid",
            self.name,
            "bash",
            "-c",
            script,
        ]);
        command.envs([("USER", self.name), ("LOGNAME", self.name)]);
        command
            .env("HOME", format!("/home/{}", self.name))
            .current_dir(&self.folder);
        command
    }

    pub fn start(&self, script: &str) -> Background {
        let mut command = self.command(&[], script);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Background(script.into(), command.spawn().unwrap())
    }

    pub fn sh(&self, script: &str) -> Output {
        self.start(script).finish()
    }

    /// Builds `./ranges`, which computes inside NVTX ranges.
    pub fn build_ranges(&self) {
        self.build("ranges");
    }

    pub fn build(&self, name: &str) {
        self.sh(&format!(
            "gcc -O1 -I/opt/nsys/target-linux-x64/nvtx/include -o {name} {name}.c -ldl"
        ))
        .exits(0);
    }

    /// Builds `./ranges` and `./own/target-linux-x64/nsys`, a real nsys with no importer beside it.
    /// Gives the options that profile with that nsys.
    pub fn nsys_without_importer(&self) -> &'static str {
        let copy = "cp -rs /opt/nsys/target-linux-x64 own; cp --remove-destination {/opt/nsys,own}/target-linux-x64/nsys";
        self.sh(&format!("mkdir own; {copy}")).exits(0);
        self.build_ranges();
        "--nsys=nvtx --nsys-sample=none --nsys-use=own/target-linux-x64/nsys"
    }

    /// For what touches only this test's own jobs and files.
    pub fn as_root(&self, script: &str) -> Output {
        site::as_root(script)
    }

    /// Runs the script with `$NSYS` empty, then with `--nsys` in it.
    pub fn both_ways(&self, script: &str) -> (Output, Output) {
        (
            self.sh(&format!("NSYS=; {script}")),
            self.sh(&format!("NSYS=--nsys=nvtx,osrt; {script}")),
        )
    }

    /// The script gives the same results both ways, and leaves a report.
    #[track_caller]
    pub fn same_job(&self, script: &str) -> Output {
        let before = self.ranks().len();
        let (plain, profiled) = self.both_ways(script);
        assert!(
            plain.bytes == profiled.bytes,
            "stdout differs{plain}{profiled}"
        );
        assert_eq!(
            (plain.code, plain.other_lines()),
            (profiled.code, profiled.other_lines()),
            "{plain}{profiled}"
        );
        assert!(
            self.ranks().len() > before,
            "nothing was profiled{profiled}"
        );
        self.reported();
        profiled
    }

    /// Every manifest below the folder, oldest step first.
    pub fn ranks(&self) -> Vec<Rank> {
        let mut ranks = Vec::new();
        find_ranks(&self.folder, &mut ranks);
        ranks.sort_by_key(|rank| {
            (
                rank.manifest["job"].as_u64(),
                rank.text("step").to_owned(),
                rank.number(),
            )
        });
        ranks
    }

    #[track_caller]
    pub fn only_rank(&self) -> Rank {
        let mut ranks = self.ranks();
        assert_eq!(ranks.len(), 1, "{ranks:#?}");
        ranks.remove(0)
    }

    /// The ranks that were profiled. Each must have left a report.
    #[track_caller]
    pub fn reported(&self) -> Vec<u64> {
        let ranks = self.ranks();
        for rank in &ranks {
            rank.report();
        }
        ranks.iter().map(Rank::number).collect()
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // A manifest that cannot be read must not abort the other tests.
            evidence::print(&std::panic::catch_unwind(|| self.ranks()).unwrap_or_default());
        }
        // The cluster's files are in memory.
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn find_ranks(folder: &Path, ranks: &mut Vec<Rank>) {
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().unwrap().is_dir() {
            find_ranks(&entry.path(), ranks);
        } else if name.starts_with("rank")
            && name.ends_with(".json")
            && !name.ends_with("export.json")
        {
            ranks.push(Rank::read(entry.path()));
        }
    }
}
