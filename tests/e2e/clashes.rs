//! Programs that clash with nsys run as they do under plain srun. `make fidelity` prints the table
//! of docs/users.md, with typed nsys beside us.

use crate::support::{Output, User, wait_until};

const OURS: &str = "--nsys=nvtx,osrt";
const TYPED: &str = "nsys profile --trace=nvtx,osrt --output=typed%p";

struct Case {
    /// `$NSYS` stands just before the program.
    script: &'static str,
    /// The number of ranges named `compute` that the reports must hold.
    ranges: u64,
    /// A part of the one line that we must print. Without one, we must not warn at all.
    line: Option<&'static str>,
}

impl Case {
    fn user() -> User {
        let user = User::new();
        user.build_ranges();
        user.write("clash.c", include_str!("../programs/clash.c"));
        user.write("own_libgcc", include_str!("../programs/own_libgcc.sh"));
        user.build("clash");
        user
    }

    fn run(&self, user: &User, nsys: &str, seconds: u32) -> (Output, u64) {
        let srun = format!("srun() {{ timeout -k 5 {seconds} srun \"$@\"; }}");
        // A typed nsys that was killed can spoil the next one's files there.
        let srun = format!("{srun}; mkdir -p tmp; export TMPDIR=$PWD/tmp");
        let run = user.sh(&format!(
            "rm -rf nsys-*; NSYS='{nsys}'; {srun}; {}",
            self.script
        ));
        let count = "for report in nsys-*/*.nsys-rep typed*.nsys-rep; do \
            nsys export -t sqlite -f true -o counted $report >&2 && \
            sqlite3 counted \"select count(*) from NVTX_EVENTS where text = 'compute'\"; done";
        let counts = user.sh(count).stdout;
        (run, counts.lines().flat_map(str::parse::<u64>).sum())
    }

    /// Returns the run under plain srun.
    fn check(&self, user: &User) -> Output {
        let (plain, _) = self.run(user, "", 300);
        assert!([0, 3].contains(&plain.code), "{plain}");
        let (ours, ranges) = self.run(user, OURS, 300);
        assert_eq!(
            (ours.code, &ours.stdout, ours.other_lines(), ranges),
            (plain.code, &plain.stdout, plain.other_lines(), self.ranges),
            "{plain}{ours}"
        );
        let is_usual = |line: &&str| {
            line.contains("reports go to")
                || line.contains("no CPU samples")
                || line.contains("still writing")
        };
        let warnings: Vec<&str> = ours
            .our_lines()
            .into_iter()
            .filter(|line| !is_usual(line))
            .collect();
        assert_eq!(warnings.len(), self.line.iter().count(), "{ours}");
        assert!(
            self.line.is_none_or(|line| warnings[0].contains(line)),
            "{ours}"
        );
        let is_gone =
            |rank: &crate::support::Rank| rank.manifest["nsys"].is_null() || !rank.scratch_exists();
        wait_until("scratch is removed", || user.ranks().iter().all(is_gone));
        plain
    }

    fn under_typed_nsys(&self, user: &User, plain: &Output) -> &'static str {
        let (typed, ranges) = self.run(user, TYPED, 20);
        match typed.code {
            124 => "hangs",
            code if code != plain.code
                || !plain.stdout.lines().all(|line| typed.stdout.contains(line)) =>
            {
                "fails"
            }
            _ if ranges < self.ranges => "loses ranges",
            _ => "works",
        }
    }
}

/// Defines a test for each case, and the list of all of them.
macro_rules! cases {
    ($($name:ident: $script:expr => $ranges:literal, $line:expr;)*) => {
        pub(super) const CASES: &[(&str, Case)] =
            &[$((stringify!($name), Case { script: $script, ranges: $ranges, line: $line })),*];
        $(#[test]
        fn $name() {
            Case { script: $script, ranges: $ranges, line: $line }.check(&Case::user());
        })*
    };
}

mod same {
    use super::Case;

    cases! {
        python_closes_a_range_of_descriptors:
            "srun $NSYS python3 -c 'import os, time; os.closerange(3, 1024); time.sleep(1)'" => 0, None;
        descriptors_are_closed_one_by_one: "srun $NSYS ./clash loop" => 1, None;
        descriptors_are_closed_with_closefrom: "srun $NSYS ./clash closefrom" => 1, None;
        tmpdir_is_copied_and_emptied:
            r#"mkdir -p td; TMPDIR=$PWD/td srun $NSYS bash -c 'touch td/a; ./ranges 1; echo td/*; rm -rf "${TMPDIR:?}"/*; ./ranges 1'"#
            => 2, None;
        tmpdir_itself_is_removed:
            r#"mkdir -p td; TMPDIR=$PWD/td srun $NSYS bash -c './ranges 1; rm -rf "${TMPDIR:?}"; ./ranges 1'"#
            => 0, Some("something removed nsys's files");
        a_batch_script_runs_its_own_nsys:
            r#"rm -f own.*; case $NSYS in --*) outer=$NSYS;; *) inner=$NSYS;; esac
            timeout -k 5 200 sbatch -Q --wait $outer -o out -e err --wrap "timeout -k 5 100 srun $inner nsys profile -s none -o own ./ranges 1" >/dev/null
            status=$?; grep 'running unprofiled' err >&2; ls own.*; exit $status"#
            => 0, Some("'nsys' is a profiler itself");
        a_wrapper_runs_its_own_nsys:
            "rm -f own.*; srun $NSYS sh -c 'nsys profile -s none -o own ./ranges 1 >/dev/null && ls own.*'"
            => 0, Some("'nsys' is a profiler itself");
        the_environment_is_cleared: "srun $NSYS env -i ./ranges 2" => 2, None;
        python_gives_its_child_a_new_environment:
            r#"srun $NSYS python3 -c 'import subprocess; subprocess.run(["./ranges", "1"], env={"A": "b"})'"# => 1, None;
        a_script_sets_its_own_preload: "srun $NSYS sh -c 'LD_PRELOAD=libm.so.6 ./ranges 1'" => 1, None;
        a_program_writes_into_its_environment:
            r#"echo 'extern char **environ; int main() { for (char *volatile *entry = environ; *entry; entry++) *(volatile char *)*entry = **entry; }' |
            gcc -x c -o writes -; srun $NSYS ./writes"# => 0, None;
        a_background_child_outlives_its_rank:
            r#"rm -f late; srun -w n1 -n2 $NSYS bash -c 'if [ $SLURM_PROCID = 0 ]; then
                (while kill -0 $SLURM_TASK_PID && [ $SECONDS -lt 60 ]; do sleep 0.1; done 2>/dev/null; python3 -c "import os; os.system(\"date >late\")") &
            else until [ -s late ]; do sleep 0.1; done; fi'"# => 0, None;
        a_plugin_brings_its_own_libgcc:
            r#"./own_libgcc; srun $NSYS python3 -c 'import ctypes; print(ctypes.CDLL("bundle/plugin.so").answer())'"# => 0, None;
        a_program_has_address_sanitizer:
            "gcc -fsanitize=address -I/opt/nsys/target-linux-x64/nvtx/include ranges.c -o asan -ldl; srun $NSYS ./asan 1"
            => 0, Some("running unprofiled: 'asan' uses a sanitizer");
        a_script_starts_one_with_address_sanitizer:
            "gcc -fsanitize=address -I/opt/nsys/target-linux-x64/nvtx/include ranges.c -o asan -ldl; srun $NSYS sh -c './ranges 1 && ./asan 2'"
            => 1, Some("'asan' uses a sanitizer");
        a_user_namespace_is_entered: "srun $NSYS unshare -Ur id" => 0, Some("'unshare' enters a namespace");
        a_script_enters_a_user_namespace:
            "srun $NSYS sh -c './ranges 1; unshare -Ur id'" => 1, Some("'unshare' enters a namespace");
        the_file_size_is_limited: "ulimit -f 1000; srun $NSYS ./ranges 1" => 0, Some("ulimit -f is too low");
        a_script_limits_the_address_space:
            "srun $NSYS sh -c './ranges 1; ulimit -v 200000; ./ranges 2'" => 1, Some("ulimit -v is too low");
        the_working_directory_is_not_utf_8:
            "mkdir -p $'caf\\xe9'; cd $'caf\\xe9'; srun $NSYS ../ranges 1; status=$?; mv * .. 2>/dev/null; exit $status" => 1, None;
    }
}

/// `make torch` runs this, which needs Python's nvtx.
mod torch {
    use super::Case;

    cases! {
        on_any_nsys_a_forked_child_may_be_the_first_to_use_nvtx:
            r#"srun $NSYS /opt/torch/bin/python -c 'import os, nvtx
if os.fork() == 0:
    nvtx.mark("loader")
    with nvtx.annotate("batch"):
        os._exit(0)
print("status", os.wait()[1])'"# => 0, None;
    }
}

#[test]
fn benchmark_of_fidelity_beside_typed_nsys() {
    for (name, case) in same::CASES.iter().chain(torch::CASES) {
        let user = Case::user();
        let typed = case.under_typed_nsys(&user, &case.check(&user));
        println!("{name}: typed nsys {typed}; --nsys is the same as plain srun");
    }
    let shared = Case {
        script: "srun $NSYS sh -c './ranges 4 & ./ranges 4 & ./ranges 4; wait'",
        ranges: 12,
        line: None,
    };
    let typed = "--capture-range=nvtx --nvtx-capture=compute --capture-range-end=repeat \
                 --env-var=NSYS_NVTX_PROFILER_REGISTER_ONLY=0";
    let [typed, ours] = [
        format!("{TYPED} {typed}"),
        format!("{OURS} --nsys-capture=nvtx:compute"),
    ]
    .map(|nsys| {
        let (run, ranges) = shared.run(&Case::user(), &nsys, 120);
        format!("exits with {} and keeps {ranges}", run.code)
    });
    println!(
        "three_processes_share_a_window of {} ranges: typed nsys {typed}; --nsys {ours}",
        shared.ranges
    );
}

#[test]
fn processes_that_share_a_window_are_told_why_ranges_are_missing() {
    let user = Case::user();
    let srun = format!("srun {OURS} --nsys-capture=nvtx:compute");
    user.sh(&format!("{srun} ./ranges 1"))
        .exits(0)
        .never_says("may be missing");
    let three = "sh -c './ranges 4 & ./ranges 4 & ./ranges 4; wait'";
    user.sh(&format!("{srun} {three}"))
        .exits(0)
        .says("3 processes of one task have used NVTX");
    // The way out that the line gives keeps every range after the first has begun.
    user.sh(&format!("rm -r nsys-*; {srun} --nsys-args=--capture-range-end=none sh -c './ranges 1; ./ranges 3 & ./ranges 3; wait'")).exits(0);
    assert_eq!(user.only_rank().ranges_named("compute"), 7);
}

#[test]
fn a_clash_that_cannot_be_prevented_ends_with_a_line() {
    let user = Case::user();
    user.sh(&format!("srun {OURS} ./clash syscall"))
        .exits(3)
        .prints("0 bytes, closed with 0\n")
        .says("closed or replaced nsys's descriptors");
    let enters = "python3 -c 'import ctypes; exit(-ctypes.CDLL(None).unshare(0x10000000))'";
    user.sh(&format!("srun {OURS} {enters}"))
        .exits(1)
        .says("was refused a namespace");
    user.sh(&format!("srun {OURS} env -u LD_PRELOAD {enters}"))
        .exits(0);
    user.sh(&format!("srun -N2 -n4 {OURS} sh -c 'kill -SEGV $$'"))
        .exits(139)
        .says("it may clash with nsys");
}

#[test]
fn exceptions_and_cancelled_threads_unwind_with_two_copies_of_libgcc() {
    let user = User::new();
    user.write("unwind.cc", include_str!("../programs/unwind.cc"));
    let build = "cp $(gcc -print-file-name=libgcc_s.so.1) .; g++ -shared -fPIC unwind.cc -Wl,--disable-new-dtags,-rpath=$PWD -o unwind.so";
    let load = r#"import ctypes; print(ctypes.CDLL("./unwind.so").unwind(), "/test-" in "".join(l for l in open("/proc/self/maps") if "libgcc_s" in l))"#;
    user.sh(build).exits(0);
    // With osrt, nsys's own wrapper of close ends the unwinding.
    for nsys in ["", "--nsys=nvtx"] {
        user.sh(&format!("srun {nsys} python3 -c '{load}'"))
            .prints("3 True\n");
    }
}

#[test]
fn the_guard_loads_wherever_nsys_does() {
    let of_libdl = "nm -D /usr/libexec/slurm-nsys/libnsys_guard.so | grep -o ' dl.*'";
    User::new().sh(of_libdl).prints(" dlopen\n dlsym\n");
    let needs =
        "readelf -dV /usr/libexec/slurm-nsys/libnsys_guard.so | grep -o 'GLIBC_[0-9.]*\\|libgcc'";
    let needs = User::new().sh(needs).exits(0);
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    assert!(
        needs
            .stdout
            .lines()
            .all(|need| minor(need).is_some_and(|minor| minor <= 17)),
        "{needs}"
    );
}
