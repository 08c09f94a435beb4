//! `slurm-nsys convert`, and raw captures in `summary`.

use crate::support::{IMPORTER, User, wait_until};
use serde_json::{Value, json};

const SUMMARY: &str = "mkdir -p scratch; TMPDIR=$PWD/scratch slurm-nsys summary";

/// A user with the raw captures of a step in `./out`.
fn with_raw_captures(options: &str) -> User {
    let user = User::new();
    let nsys = user.nsys_without_importer();
    user.sh(&format!(
        "srun {nsys} --nsys-output=out {options} ./ranges 2"
    ))
    .exits(0);
    user
}

/// Makes `./other/bin/nsys`, which claims this version, with an importer that runs the script.
fn other_install(user: &User, version: &str, importer: &str) {
    user.sh("mkdir -p other/{bin,host-linux-x64,target-linux-x64}; ln -sf ../target-linux-x64/nsys other/bin").exits(0);
    user.write(
        "other/target-linux-x64/nsys",
        format!("#!/bin/sh\necho NVIDIA Nsight Systems version {version}\n"),
    );
    let script = format!("#!/bin/sh\n[ $1 = -i ] || exec echo 12345678\n{importer}\n");
    user.write("other/host-linux-x64/QdstrmImporter", script);
}

#[test]
fn each_window_of_each_rank_becomes_a_report_and_the_manifests_follow() {
    let user = with_raw_captures("-n2 --nsys-capture=nvtx:compute");
    user.sh(r#"sed -i '1a "of_a_later_release": 7,' out/rank0001.json"#)
        .exits(0);
    let run = user
        .sh("slurm-nsys convert out out/rank0000.qdstrm")
        .exits(0);
    let reports = ["0.2", "0", "1.2", "1"].map(|name| format!("out/rank000{name}.nsys-rep"));
    assert_eq!(
        (run.sorted_lines(), &*run.stderr),
        (reports.iter().map(String::as_str).collect(), "")
    );
    user.sh("ls -A out | wc -l; stat -c %a out/* | uniq; rm out/*.log")
        .prints("8\n600\n");
    for rank in user.ranks() {
        let [first, second, log] =
            ["nsys-rep", "2.nsys-rep", "log"].map(|end| format!("rank000{}.{end}", rank.number()));
        assert_eq!(
            (&rank.manifest["files"], &rank.manifest["warnings"]),
            (&json!([first, second, log]), &json!([]))
        );
        assert_eq!(
            rank.sql_of(2, "select count(*) from NVTX_EVENTS where text = 'compute'"),
            "1"
        );
    }
    assert_eq!(user.ranks()[1].manifest["of_a_later_release"], 7);
    user.sh("slurm-nsys convert out")
        .exits(0)
        .prints("")
        .complains("there is no raw capture to convert");
}

#[test]
fn the_summary_converts_in_its_scratch_and_leaves_the_folder_as_it_is() {
    let user = with_raw_captures("-n2");
    let listing = || user.sh("ls -lA --full-time out").stdout;
    user.sh("chmod -R a-w out").exits(0);
    let before = listing();
    for (paths, count) in [
        ("out", 4),
        ("out/rank0001.qdstrm", 2),
        ("out/rank0001.json", 2),
        ("out/*", 4),
    ] {
        let summary: Value = serde_json::from_str(
            &user
                .sh(&format!("{SUMMARY} --json {paths}"))
                .exits(0)
                .stdout,
        )
        .unwrap();
        let row = &summary["tables"][0]["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == "compute")
            .unwrap();
        assert_eq!(row["count"], count, "{paths}");
        assert!(
            !summary["warnings"].to_string().contains("convert"),
            "{summary}"
        );
    }
    user.sh("find scratch -type f ! -name '*.json'").prints("");
    user.sh("slurm-nsys convert out")
        .exits(1)
        .complains("cannot write beside it");
    user.as_root(&format!("slurm-nsys convert {}/out", user.folder.display()))
        .exits(1)
        .complains("as its owner");
    assert_eq!(listing(), before);
}

#[test]
fn a_file_that_no_importer_reads_is_said_to_be_so_and_stays() {
    let user = with_raw_captures("");
    user.sh("srun --nsys=nvtx --nsys-output=killed sh -c 'sleep 1; scancel $SLURM_JOB_ID.0; sleep 1000'").exits(137);
    let warnings = || user.ranks()[1].manifest["warnings"].to_string();
    wait_until("it is swept", || warnings().contains("SIGKILL"));
    assert!(
        warnings().contains("cannot be converted: nsys never finished it")
            && !warnings().contains("To convert")
    );

    user.sh(
        "mkdir bad; cd bad; cp ../out/rank0000.qdstrm './-a %p é.QDSTRM'; cp ../killed/rank0000.qdstrm killed.qdstrm
        head -c -100 ../out/rank0000.qdstrm >cut.qdstrm; : >empty.qdstrm; seq 99 >junk.qdstrm; mkfifo pipe.qdstrm",
    )
    .exits(0);
    let run = user
        .sh("slurm-nsys convert bad")
        .exits(1)
        .prints("bad/-a %p é.nsys-rep\n");
    let reasons = [
        ("killed", "nsys never finished it"),
        ("cut", "its end is missing"),
        ("empty", "the file is empty"),
        ("junk", "it is corrupt, or no raw capture"),
        ("pipe", "it is not a plain file"),
    ];
    for (name, reason) in reasons {
        assert!(
            run.stderr
                .contains(&format!("bad/{name}.qdstrm: not converted: {reason}")),
            "{run}"
        );
    }
    user.sh("ls -A bad | wc -l").prints("6\n");
    // The twin: the real importer does refuse those two.
    for name in ["killed", "cut"] {
        user.sh(&format!("timeout -k 5 100 {IMPORTER} -i bad/{name}.qdstrm"))
            .fails();
    }
    let screen = user
        .sh(&format!(
            "{SUMMARY} killed | xargs -0 echo | tr -s ' \\n' ' '"
        ))
        .stdout;
    assert!(
        screen.contains("which cannot be converted: nsys never finished it")
            && !screen.contains("Importer"),
        "{screen}"
    );
    user.sh("slurm-nsys convert ranges.c")
        .exits(1)
        .complains("found no raw capture in ranges.c");
}

#[test]
fn the_importer_of_the_makers_release_is_taken_and_no_other() {
    let user = with_raw_captures("");
    other_install(
        &user,
        "2099.1.2.3",
        &format!(
            "touch {}/ran; exec {IMPORTER} \"$@\"",
            user.folder.display()
        ),
    );
    let convert = "PATH=$PWD/other/bin:/usr/bin slurm-nsys convert";
    let run = user
        .sh(&format!("{convert} out"))
        .exits(1)
        .complains("here is that of nsys 2099.1.2. It was made by nsys 20");
    assert!(!user.folder.join("ran").exists(), "{run}");
    let summary = user
        .sh(&format!("PATH=/usr/bin; {SUMMARY} --json out"))
        .exits(1)
        .stdout;
    assert!(
        summary.contains("\"no-report\"") && summary.contains("no QdstrmImporter was found"),
        "{summary}"
    );

    // One that the user chooses is run, but is not trusted with the only copy.
    user.sh(&format!(
        "cp -r out copy; {convert} --nsys-use=other/ copy && ls ran copy/*.qdstrm"
    ))
    .exits(0)
    .complains("is kept");

    // The nsys that the manifest names serves, if only root can change it. conda-forge's is group-writable.
    let is_roots_alone = user
        .sh("find /opt/nsys/target-linux-x64/nsys -perm /022")
        .exits(0)
        .stdout
        .is_empty();
    user.sh(&format!("rm ran; sed -i 's,\"path\": .*,\"path\": \"/opt/nsys/bin/nsys\"\\,,' out/*.json; {convert} out"))
        .exits(if is_roots_alone { 0 } else { 1 });
    assert_eq!(
        ["ran", "out/rank0000.nsys-rep"].map(|name| user.folder.join(name).exists()),
        [false, is_roots_alone]
    );
}

#[test]
fn a_conversion_that_fails_hangs_or_is_interrupted_loses_nothing() {
    let user = with_raw_captures("");
    let version = user.only_rank().manifest["nsys"]["version"]
        .as_str()
        .unwrap()
        .to_owned();
    let (convert, state) = (
        "slurm-nsys convert --nsys-use=other/ out",
        "ls -A out; cat out/*.json out/*.qdstrm | cksum",
    );
    let before = user.sh(state).stdout;
    for (importer, options, reason) in [
        (
            "echo half >$4; echo Bad luck; exit 2",
            "",
            "failed (exit status: 2, \"Bad luck\")",
        ),
        (
            &format!("{IMPORTER} \"$@\"; truncate -s -9 $4"),
            "",
            "left no whole report",
        ),
        ("exec sleep 1000", "--timeout=3", "made no progress for 3 s"),
    ] {
        other_install(&user, &version, importer);
        user.sh(&format!("{convert} {options}"))
            .exits(1)
            .prints("")
            .complains(reason);
        user.sh(state).prints(&before);
    }
    other_install(
        &user,
        &version,
        &format!(
            "echo half >$4; echo >{}/busy; exec sleep 1000",
            user.folder.display()
        ),
    );
    user.sh(&format!(
        "{convert} & until [ -s busy ]; do sleep 0.1; done; kill $!; wait $!"
    ))
    .exits(143);
    user.sh(state).prints(&before);

    // An importer that meets errors still saves what it could read.
    other_install(&user, &version, &format!("{IMPORTER} \"$@\"; exit 3"));
    user.sh(convert)
        .exits(1)
        .complains("What it could read is in out/rank0000.nsys-rep.partial");
    let rank = user.only_rank();
    let files = json!([
        "rank0000.nsys-rep.partial",
        "rank0000.qdstrm",
        "rank0000.log"
    ]);
    assert_eq!(
        (rank.text("outcome"), &rank.manifest["files"]),
        ("raw", &files)
    );
}

#[test]
fn a_report_that_is_there_already_is_never_replaced() {
    let user = with_raw_captures("-n2");
    user.sh(&format!(
        "timeout -k 5 100 {IMPORTER} -i out/rank0000.qdstrm; echo half >out/rank0001.nsys-rep"
    ))
    .exits(0);
    let sum = user.sh("cksum out/rank0000.nsys-rep").stdout;
    user.sh("slurm-nsys convert out")
        .exits(0)
        .complains("rank0000.qdstrm: it has a report, and is kept");
    user.sh("cksum out/rank0000.nsys-rep; cat out/*.partial; ls out/*.qdstrm")
        .prints(&format!("{sum}half\nout/rank0000.qdstrm\n"));
    assert!(
        user.ranks()
            .iter()
            .all(|rank| rank.text("outcome") == "report" && rank.is_readable())
    );
}

#[test]
fn captures_are_converted_side_by_side_behind_a_progress_bar() {
    let user = with_raw_captures("-n2");
    // Neither importer goes on until the other has started.
    let meet = format!(
        "touch {0}/met.$$; until [ $(ls {0}/met.* | wc -l) = 2 ]; do sleep 0.1; done",
        user.folder.display()
    );
    let version = user.ranks()[0].manifest["nsys"]["version"]
        .as_str()
        .unwrap()
        .to_owned();
    other_install(&user, &version, &format!("{meet}; exec {IMPORTER} \"$@\""));
    let convert =
        "stty cols 80 rows 24; slurm-nsys convert --jobs=2 --timeout=60 --nsys-use=other/ out";
    let run = user
        .sh(&format!("TERM=xterm script -qec '{convert}' /dev/null"))
        .exits(0);
    assert!(
        run.stdout.contains("Converting [") && run.stdout.contains("0/2"),
        "{run}"
    );
}

#[test]
fn an_importer_with_no_nsys_beside_it_is_trusted_only_if_its_build_made_the_capture() {
    let user = with_raw_captures("");
    user.sh("mkdir alone; cp -r out copy").exits(0);
    let convert = "PATH=$PWD/alone:/usr/bin slurm-nsys convert";
    user.write(
        "alone/QdstrmImporter",
        format!("#!/bin/sh\n[ $1 = -i ] || exec echo 12345678\nexec {IMPORTER} \"$@\"\n"),
    );
    user.sh(&format!("{convert} copy && ls copy/*.qdstrm"))
        .exits(0)
        .complains("is not known to be of that release");

    // The nsys inside Nsight Compute has no build id in its version. Debian's, which needs this, has one.
    let has_build_id = user.sh("nsys --version").stdout.contains('-');
    user.write(
        "alone/QdstrmImporter",
        format!("#!/bin/sh\nexec {IMPORTER} \"$@\"\n"),
    );
    user.sh(&format!("{convert} out")).exits(0);
    assert_eq!(
        user.folder.join("out/rank0000.qdstrm").exists(),
        !has_build_id
    );
}

#[test]
fn a_second_conversion_that_finishes_later_leaves_the_report_of_the_first() {
    let user = with_raw_captures("");
    let version = user.only_rank().manifest["nsys"]["version"]
        .as_str()
        .unwrap()
        .to_owned();
    let first = format!("(cd {}; slurm-nsys convert out)", user.folder.display());
    other_install(&user, &version, &format!("{first}; exec {IMPORTER} \"$@\""));
    let run = user.sh("slurm-nsys convert --nsys-use=other/ out; ls -A out");
    assert_eq!(
        run.prints("out/rank0000.nsys-rep\nrank0000.json\nrank0000.log\nrank0000.nsys-rep\n")
            .stderr,
        ""
    );
    assert!(user.only_rank().is_readable());
}
