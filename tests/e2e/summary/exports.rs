//! Running `nsys export`: in parallel, once, and whatever state the report is in.

use super::{SUMMARY, json, profiled, row, shows, states, summary};
use crate::support::{Terminal, User, wait_until};

/// `./watched` runs the script, and then the real nsys.
fn watch_nsys(user: &User, script: &str) {
    user.write(
        "watched",
        format!(
            "#!/bin/bash\nhere={}\n{script}\nexec nsys \"$@\"\n",
            user.folder.display()
        ),
    );
}

#[test]
fn exports_run_side_by_side_in_scratch_and_only_once() {
    let user = profiled(2);
    let meet = "echo \"$PWD $*\" >>$here/calls; [ $2 = --help ] || until [ $(grep -c type= $here/calls) -ge 2 ]; do sleep 0.05; done";
    watch_nsys(&user, meet);
    let files = user.sh("chmod a-w out; ls -lA --full-time out").stdout;
    let first = json(&user, "out --jobs=2 --timeout=60 --nsys-use=./watched", 0);
    let calls = user.read("calls");
    assert_eq!(calls.matches("--type=sqlite").count(), 2);
    let can_choose_tables = user.sh("nsys export --help").stdout.contains("--tables");
    assert_eq!(calls.contains("--tables="), can_choose_tables);
    assert!(
        calls
            .lines()
            .all(|call| call.starts_with(&format!("{}/scratch/", user.folder.display()))),
        "{calls}"
    );
    user.sh("ls -lA --full-time out").prints(&files);
    user.sh("find scratch -mindepth 1 -perm /077 -o -mindepth 2 ! -name '*.json'")
        .prints("");

    assert_eq!(json(&user, "out --nsys-use=./watched", 0), first);
    assert_eq!(user.read("calls"), calls);
    // Also a change that keeps the size and the time of the last change.
    user.sh("cp -p out/rank0001.nsys-rep copy; cp -p copy out/rank0001.nsys-rep; chmod u+w out")
        .exits(0);
    assert_eq!(json(&user, "out --nsys-use=./watched", 0), first);
    assert_eq!(user.read("calls").matches("--type=sqlite").count(), 3);
}

#[test]
fn a_damaged_cache_or_one_that_others_can_write_is_not_believed() {
    let user = profiled(1);
    let first = json(&user, "out", 0);
    user.sh("truncate -s 40 scratch/*/*.json").exits(0);
    assert_eq!(json(&user, "out", 0), first);
    user.sh("sed -i s/compute/forged/ scratch/*/*.json; grep -q forged scratch/*/*; chmod 777 scratch/*").exits(0);
    assert_eq!(json(&user, "out", 0), first);
}

#[test]
fn bad_files_are_named_and_the_rest_are_summarised() {
    let user = profiled(2);
    user.sh(r#"set -e; nsys export --type=sqlite -o whole.sqlite out/rank0000.nsys-rep
        head -c 30000 whole.sqlite >out/cut.sqlite; sqlite3 out/other.sqlite 'create table t (x)'
        cd out; truncate -s -100 rank0001.nsys-rep; : >zero.nsys-rep; echo text >junk.nsys-rep; mkfifo pipe.nsys-rep
        cp rank0000.nsys-rep secret.nsys-rep; chmod 0 secret.nsys-rep; : >raw.qdstrm
        { echo -n 'NVIDIA Tegra Profiler Report 1.'; head -c 9000 /dev/zero; echo -n '[END]'; } >hollow.nsys-rep
        { head -c -5 hollow.nsys-rep; echo -n ' 2099.1.2.3-4v0 [END]'; } >later.nsys-rep"#)
        .exits(0);
    let expected = [
        "Unreadable, rank 1: out/rank0001.nsys-rep: it is corrupt: its end is missing.",
        "cut.sqlite: it is corrupt",
        "other.sqlite: it is an SQLite file, but no export",
        "zero.nsys-rep: the file is empty",
        "junk.nsys-rep: it is corrupt, or neither",
        "pipe.nsys-rep: it is not a plain file",
        "secret.nsys-rep: you may not read it",
        "only the raw capture out/raw.qdstrm",
        "hollow.nsys-rep: it seems corrupt",
        "later.nsys-rep: it was made by nsys 2099.1.2, which is newer than the 202",
        "compute",
    ];
    shows(&summary(&user, "out --top=20").exits(1), &expected);
    shows(&summary(&user, "out").exits(1), &["4 more reasons"]);
}

#[test]
fn anyones_files_are_read_under_any_name_and_an_export_needs_no_nsys() {
    let user = User::new();
    user.build_ranges();
    let odd = "'-a %p ?#é.NSYS-REP'";
    user.sh(&format!(
        "set -e; srun sh -c 'TMPDIR=$PWD timeout -k 5 120 nsys profile -t nvtx -s none --cpuctxsw=none -o own ./ranges 2'
         nsys export --type=sqlite -o 'b%20?#.db' own.nsys-rep; mv -- own.nsys-rep {odd}"
    ))
    .exits(0);
    let all = json(&user, &format!("-- {odd} b*.db"), 0);
    assert_eq!(
        (states(&all), &row(&all, "nvtx", "wait")["count"]),
        (vec!["report"; 2], &4.into())
    );

    let without_nsys = user.sh(&format!(
        "rm -r scratch; TMPDIR=$PWD PATH=/usr/bin slurm-nsys summary -- {odd} b*.db"
    ));
    shows(
        &without_nsys.exits(1),
        &[
            "read 1 of 2 reports",
            "there is no nsys here to export it",
            "compute",
        ],
    );
}

#[test]
fn an_export_beside_its_report_is_used_unless_it_is_older() {
    let user = profiled(1);
    let rename = "update NVTX_EVENTS set text = 'edited' where text = 'wait'";
    user.sh(&format!(
        "cd out; nsys export --type=sqlite rank0000.nsys-rep; sqlite3 rank0000.sqlite \"{rename}\""
    ))
    .exits(0);
    assert_eq!(row(&json(&user, "out", 0), "nvtx", "edited")["count"], 2);
    user.sh("touch -d yesterday out/rank0000.sqlite").exits(0);
    assert_eq!(row(&json(&user, "out", 0), "nvtx", "wait")["count"], 2);
}

#[test]
fn neither_a_hang_nor_ctrl_c_leaves_a_process_or_an_export() {
    let user = profiled(1);
    watch_nsys(
        &user,
        "echo big >export.out; sleep 600 & echo $! >$here/pid; wait",
    );
    let nothing_is_left = || {
        let pid = user.await_line("pid");
        wait_until("nsys is gone", || {
            user.sh(&format!("ps -o stat= {pid} | grep -qv Z")).code == 1
        });
        user.sh("rm pid; find scratch -mindepth 2").prints("");
    };
    shows(
        &summary(&user, "out --nsys-use=./watched --timeout=2").exits(1),
        &["made no progress for 2 s"],
    );
    nothing_is_left();

    let script = format!(
        "export TERM=xterm; trap true INT; {SUMMARY} out --nsys-use=./watched; echo status $?"
    );
    let mut terminal = Terminal::open(&user, &script);
    terminal.expect("Reading reports [").expect("0/1");
    user.await_line("pid");
    terminal.press("\x03").expect("status 130");
    nothing_is_left();
}

#[test]
fn the_end_of_an_export_is_seen_though_the_caller_ignores_sigchld() {
    let user = profiled(1);
    let run = user.sh("TMPDIR=$PWD env --ignore-signal=CHLD slurm-nsys summary out --timeout=20");
    shows(&run.exits(0), &["compute"]);
}

#[test]
fn a_full_scratch_is_named_as_the_cause() {
    let user = profiled(1);
    let folder = user.folder.display();
    let run = user.as_root(&format!(
        "cd {folder}; mkdir tiny; unshare -m sh -c 'mount -t tmpfs -o size=40k,mode=777 tiny tiny
         TMPDIR=$PWD/tiny setpriv --clear-groups --reuid=user1 --regid=user1 slurm-nsys summary out'"
    ));
    shows(
        &run.exits(1),
        &["it is full. Set TMPDIR to a folder with room"],
    );
}

#[test]
fn an_export_that_dies_of_a_ulimit_is_not_called_corrupt() {
    let user = profiled(1);
    // How much memory an export needs differs between the releases, so this nsys just fails.
    watch_nsys(&user, "[ $1 != export ] || kill -ABRT $$");
    for (limit, nsys, expected) in [
        ("-f 16", "", "as it reached your 'ulimit -f 16'"),
        (
            "-v 4000000",
            "--nsys-use=./watched",
            "perhaps because of your 'ulimit -v 4000000'",
        ),
    ] {
        let run = user
            .sh(&format!("ulimit {limit}; {SUMMARY} out {nsys}"))
            .exits(1);
        shows(&run, &[expected]);
        assert!(!run.stdout.contains("corrupt"), "{run}");
    }
}

#[test]
fn a_report_with_only_other_events_is_not_called_empty() {
    let user = User::new();
    user.write(
        "marks.c",
        "#include <nvtx3/nvToolsExt.h>\nint main(void) { nvtxMarkA(\"here\"); }\n",
    );
    user.sh("gcc -I/opt/nsys/target-linux-x64/nvtx/include -o marks marks.c -ldl && srun --nsys=nvtx --nsys-sample=none --nsys-output=out ./marks").exits(0);
    shows(
        &summary(&user, "out").exits(0),
        &["not summarised (NVTX marks)"],
    );
}
