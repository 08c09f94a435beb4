//! A run on the machine with the GPU, from top to bottom.
//!
//! Time on a GPU is rare. So no command's failure ends the run, the most telling commands come
//! first, and the archive is written again after each of them.

use crate::cluster::Cluster;
use crate::journal::{self, Journal, ROUNDS, SELFTESTS, Training, WAYS};
use crate::machine::{self, Account};
use crate::shell::Shell;
use crate::{archive, loopback};
use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use slurm_nsys_policy::file;
use slurm_nsys_protocol::step;
use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// It only reads. What it prints explains many a later failure.
const DESCRIBE_MACHINE: &str = "set -x; uname -a; cat /etc/os-release; getconf GNU_LIBC_VERSION; nproc; id; \
    cat /proc/sys/kernel/perf_event_paranoid /proc/self/cgroup /proc/driver/nvidia/version /proc/driver/nvidia/params; \
    ls -l /dev/nvidia*; nvidia-smi -q; nsys status --environment; \
    nsys profile --gpu-metrics-device=help; ldd $(dirname $(realpath $(command -v nsys)))/../*/QdstrmImporter; exit 0";
/// A round of the training loop is not begun with less time than this left.
const TIME_FOR_A_ROUND: Duration = Duration::from_secs(60);

struct Run<'a> {
    kit: &'a Path,
    shell: Shell,
    user: Account,
    /// What each srun needs to get the GPU.
    srun_options: &'static [&'static str],
}

pub fn run(kit: &Path, target: &Path, nsys: Option<&Path>, python: &str) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the kit starts Slurm's daemons, so it needs root. Use sudo"
    );
    let (nsys, version) = machine::nsys(nsys)?;
    let target = std::path::absolute(target)?;
    fs::File::create_new(&target)
        .with_context(|| format!("cannot create {}. Name a new file", target.display()))?;
    println!("{version}, at {}", nsys.display());

    let mut run = Run::new(
        kit,
        &nsys,
        Journal {
            nsys: version,
            has_gpu: machine::has_gpu(),
            ..Journal::default()
        },
    )?;
    let save = |run: &mut Run| {
        archive::pack(
            &run.shell.results,
            &mut run.shell.journal,
            &target,
            archive::MAX_BYTES,
        )
    };
    let _additions = Additions::make(&mut run.shell.journal);
    let _loopback = loopback::raise()
        .inspect_err(|error| run.note(format!("The loopback interface may be down: {error}.")));
    run.shell
        .run("machine", run.user, 30, &["sh", "-c", DESCRIBE_MACHINE]);
    let cluster = run.start_slurm()?;
    run.decide_on_sampling();
    let trainer = run.find_torch(python);
    run.srun("doctor", run.user, 20, &["slurm-nsys", "doctor"]);
    run.selftest(SELFTESTS[0], run.user);
    // Only the last save may end the run, as the next attempt can succeed.
    let _ = save(&mut run);
    for round in 1..=ROUNDS {
        if let Some(account) = trainer.filter(|_| run.shell.time_left() > TIME_FOR_A_ROUND) {
            run.train(python, account, round);
        }
        if round == 1 {
            let _ = save(&mut run);
            run.selftest_as_root();
            let _ = save(&mut run);
        }
    }
    drop(cluster);
    save(&mut run)?;
    println!(
        "The results are in {0}. On the build machine, run: make gpu-judge RESULTS={0}",
        target.display()
    );
    Ok(ExitCode::SUCCESS)
}

impl<'a> Run<'a> {
    fn new(kit: &'a Path, nsys: &Path, journal: Journal) -> Result<Run<'a>> {
        umask(Mode::from_bits_truncate(0o022));
        let (user, results) = (Account::ordinary(), kit.join("results"));
        fs::create_dir(&results).and_then(|()| chown(&results, Some(user.uid), Some(user.gid)))?;
        // The nsys on PATH may be a script that goes by its own path, so this is a script too.
        let script = format!(
            "#!/bin/sh\nexec '{}' \"$@\"\n",
            nsys.display().to_string().replace('\'', r"'\''")
        );
        let link = kit.join("usr/bin/nsys");
        match nsys.canonicalize()? {
            real if real
                .parent()
                .is_some_and(|folder| folder.ends_with("target-linux-x64")) =>
            {
                symlink(real, link)?
            }
            _ => {
                fs::write(&link, script)?;
                fs::set_permissions(link, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
            }
        }
        let mut run = Run {
            kit,
            shell: Shell::new(results, kit.join("home"), journal)?,
            user,
            srun_options: &[],
        };
        run.put_on_path("slurm/bin")?;
        run.add_libraries(Path::new(machine::DRIVER_IN_IMAGES).join("lib64"));
        Ok(run)
    }

    /// Chooses the folder of the kit from which `srun` comes.
    fn put_on_path(&mut self, slurm: &str) -> Result<()> {
        let ours = ["usr/bin", slurm].map(|folder| self.kit.join(folder));
        let usual = [
            "/usr/bin".into(),
            "/bin".into(),
            Path::new(machine::DRIVER_IN_IMAGES).join("bin"),
        ];
        let all = ours
            .into_iter()
            .chain(machine::folders("PATH"))
            .chain(usual);
        self.shell
            .environment
            .insert("PATH", std::env::join_paths(all)?);
        Ok(())
    }

    /// Appends a folder to the commands' library path, if it exists.
    fn add_libraries(&mut self, folder: PathBuf) {
        if folder.is_dir() {
            let path = self.shell.environment.entry("LD_LIBRARY_PATH").or_default();
            path.push(if path.is_empty() { "" } else { ":" });
            path.push(folder);
        }
    }

    /// Tries a Slurm that manages the GPU, then one that does not, and then does without Slurm.
    fn start_slurm(&mut self) -> Result<Option<Cluster>> {
        if let Some(file) = machine::first_gpu_file() {
            let options = &["--gres=gpu:1"];
            match Cluster::start(
                self.kit,
                &mut self.shell,
                "slurm-with-gres",
                Some(&file),
                self.user,
                options,
            ) {
                Ok(cluster) => {
                    self.srun_options = options;
                    return Ok(Some(cluster));
                }
                Err(why) => self.note(format!(
                    "Slurm did not start with {} as a GRES: {why:#}.",
                    file.display()
                )),
            }
        }
        let why = match Cluster::start(
            self.kit,
            &mut self.shell,
            "slurm-plain",
            None,
            self.user,
            &[],
        ) {
            Ok(cluster) => return Ok(Some(cluster)),
            Err(why) => format!("{why:#}"),
        };
        println!("Slurm cannot start here: {why}. The workloads run under the runner alone.");
        self.shell.journal.without_slurm = Some(why);
        self.shell.environment.remove("SLURM_CONF");
        let folder = self.kit.join("without-slurm");
        fs::create_dir(&folder)?;
        for name in ["srun", "scancel"] {
            symlink(self.kit.join("gpu-kit"), folder.join(name))?;
        }
        self.put_on_path("without-slurm")?;
        Ok(None)
    }

    fn note(&mut self, text: String) {
        println!("{text}");
        self.shell.journal.notes.push(text);
    }

    /// The account under which PyTorch works best: the user, unless only root can import it or reach the GPU.
    fn find_torch(&mut self, python: &str) -> Option<Account> {
        let script = self.kit.join("train.py").display().to_string();
        let mut best: Option<(Account, Training)> = None;
        for (name, account) in [("torch", self.user), ("torch-as-root", Account::ROOT)] {
            if best
                .as_ref()
                .is_none_or(|(_, found)| found.device != "cuda" && self.shell.journal.has_gpu)
            {
                self.shell
                    .run(name, account, 45, &[python, &script, "--probe"]);
                best = Training::printed_by(&self.shell.results, name)
                    .map(|found| (account, found))
                    .or(best);
            }
        }
        let Some((account, found)) = best else {
            let failure = self
                .shell
                .journal
                .commands
                .last()
                .and_then(|ran| ran.failure.clone())
                .unwrap_or_default();
            let why = format!(
                "{failure} {}",
                journal::last_lines(&self.shell.results, "torch-as-root")
            );
            println!("The training loop is skipped, as PyTorch does not work: {why}");
            self.shell.journal.without_torch = Some(why.trim().into());
            return None;
        };
        if account == Account::ROOT {
            self.note("The training loop runs as root, as PyTorch did not work for the user. See torch.log.".into());
        }
        // The selftest then has a cuBLAS even where no CUDA toolkit is installed.
        self.add_libraries(found.cublas.unwrap_or_default().into());
        Some(account)
    }

    fn srun(&mut self, name: &str, account: Account, limit: u64, words: &[&str]) {
        self.shell.run(
            name,
            account,
            limit,
            &[&["srun"], self.srun_options, words].concat(),
        );
    }

    /// It fails where nsys cannot convert, and the judge then decides.
    fn selftest(&mut self, name: &str, account: Account) {
        let sampling: &[&str] = if self.shell.journal.converts {
            &[]
        } else {
            &["--nsys-sample=none"]
        };
        let words = [
            &["slurm-nsys", "selftest", "--keep", name, "--"],
            sampling,
            self.srun_options,
        ]
        .concat();
        self.shell.run(name, account, 130, &words);
    }

    /// A stock driver gives GPU metrics to root alone, and on some machines only root can use the GPU at all.
    fn selftest_as_root(&mut self) {
        let [users, roots] = SELFTESTS;
        if !self.json(&format!("{users}/metrics/rank0000.json"))["granted"]["gpu_metrics"][0]
            .is_null()
        {
            return;
        }
        self.selftest(roots, Account::ROOT);
        self.shell.journal.user_has_cuda =
            self.json(&format!("{users}/selftest.json"))["steps"]["plain"]["Ok"]["cuda"]["Ok"]
                .is_string();
        if self.shell.journal.user_has_cuda {
            // These would only repeat the user's, and the archive has little room.
            for step in ["cublas", "window", "cancel"] {
                let _ = fs::remove_dir_all(self.shell.results.join(roots).join(step));
            }
        }
    }

    /// A JSON file among the results, or null.
    fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.shell.results.join(path)).unwrap_or_default())
            .unwrap_or_default()
    }

    /// A raw capture with CPU samples holds the symbols of every library, 38 MB with libcuda alone. That
    /// fits no archive, so the captures that are kept have samples only if nsys converts them here.
    fn decide_on_sampling(&mut self) {
        self.srun(
            "conversion",
            self.user,
            30,
            &[
                "--nsys=nvtx",
                "--nsys-sample=none",
                "--nsys-output=conversion",
                "true",
            ],
        );
        self.shell.journal.converts = self.json("conversion/rank0000.json")["outcome"] == "report";
        let _ = fs::remove_dir_all(self.shell.results.join("conversion"));
        if !self.shell.journal.converts {
            self.note(
                "This nsys did not convert a capture, so the captures in the archive have no CPU samples.".into(),
            );
        }
    }

    fn train(&mut self, python: &str, account: Account, round: u32) {
        let script = self.kit.join("train.py").display().to_string();
        for way in WAYS {
            let name = journal::training(way, round);
            let folder = self.shell.results.join(&name);
            let _ = fs::create_dir(&folder)
                .and_then(|()| chown(&folder, Some(account.uid), Some(account.gid)));
            let (ours, typed) = (
                format!("--nsys-output={name}"),
                format!("--output={name}/typed"),
            );
            let profiler: &[&str] = match (way, self.shell.journal.samples_in(round)) {
                ("ours", true) => &["--nsys=cuda,cublas", &ours],
                ("ours", false) => &["--nsys=cuda,cublas", "--nsys-sample=none", &ours],
                ("typed", true) => &["nsys", "profile", "--trace=cuda,cublas,nvtx", &typed],
                ("typed", false) => &[
                    "nsys",
                    "profile",
                    "--trace=cuda,cublas,nvtx",
                    "--sample=none",
                    "--cpuctxsw=none",
                    &typed,
                ],
                _ => &[],
            };
            self.srun(&name, account, 75, &[profiler, &[python, &script]].concat());
            // The later rounds are only timed.
            if round > 1 {
                let _ = fs::remove_dir_all(folder);
            }
        }
    }
}

/// What the kit adds to the machine outside its own folder. Dropping it removes that.
struct Additions(Vec<PathBuf>);

impl Additions {
    /// The policy grants nothing, and only says where NVML is. One that the machine has already stays.
    fn make(journal: &mut Journal) -> Additions {
        let policy = Path::new(file::PATH);
        let paths = [
            Path::new(step::RUN),
            policy.parent().unwrap_or(policy),
            policy,
        ];
        let additions = Additions(
            paths
                .into_iter()
                .filter(|path| !path.exists())
                .map(PathBuf::from)
                .collect(),
        );
        let nvml = machine::nvml().map_or(String::new(), |library| {
            format!("[nvml]\nlibrary = {library:?}\n")
        });
        let written = match policy.exists() {
            true => Err(std::io::ErrorKind::AlreadyExists.into()),
            false => fs::create_dir_all(paths[1])
                .and_then(|()| fs::write(policy, format!("version = 1\n{nvml}"))),
        };
        if let Err(error) = written {
            journal.notes.push(format!(
                "The kit's policy was not written to {}: {error}.",
                file::PATH
            ));
        }
        additions
    }
}

impl Drop for Additions {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
        }
    }
}
