//! Mistakes are refused before anything is queued, and values forced past that check harm no node.

use crate::support::{PLUGSTACK, Site, User, assert_nodes_are_healthy};

const MISTAKES: [(&str, &str); 11] = [
    ("--nsys=cuda,cdua", "Did you mean 'cuda'?"),
    ("--nsys-ranks=7-4", "Write 4-7."),
    (
        "--nsys-ranks=frist-per-node",
        "Did you mean 'first-per-node'?",
    ),
    ("--nsys-capture=time:5-2", "is empty"),
    ("--nsys-capture=time:1x-", "'1x'"),
    ("--nsys-output=a%z", "unknown field '%z'"),
    ("--nsys-sample=usr", "Did you mean 'user'?"),
    ("--nsys-args='-o x'", "Use --nsys-output."),
    ("--nsys-args='--stats=true rm'", "'rm' is not a flag"),
    ("--nsys-use=$'\\xff'", "not UTF-8"),
    ("--nsys-output=$(printf %05000d 0)", "4096 bytes"),
];

#[test]
fn mistakes_are_refused_before_anything_is_queued() {
    let user = User::new();
    for (option, fix) in MISTAKES {
        for command in ["srun", "salloc", "sbatch"] {
            let program = if command == "sbatch" {
                "--wrap true"
            } else {
                "true"
            };
            user.sh(&format!("{command} -J mistake {option} {program}"))
                .fails()
                .says(fix);
        }
    }
    user.write("job", "#!/bin/sh\n#SBATCH -J mistake --nsys=cdua\ntrue\n");
    user.sh("sbatch job").fails().says("Did you mean 'cuda'?");
    user.sh("squeue -h -t all -n mistake").exits(0).prints("");
}

#[test]
fn letter_case_and_spaces_do_not_matter() {
    let user = User::new();
    user.sh(
        "srun --nsys=' OSRT , Nvtx' --nsys-ranks=ALL --nsys-sample=None --nsys-capture=All true",
    )
    .exits(0);
    assert!(user.only_rank().arguments().contains(&"--trace=osrt,nvtx"));
}

#[test]
fn a_folder_that_cannot_be_written_is_reported_before_the_program_starts() {
    let user = User::new();
    let run = user
        .sh("srun --nsys-output=/etc/reports sh -c 'echo ran >&2'")
        .exits(0);
    assert!(
        run.stderr
            .ends_with("Choose another folder with --nsys-output.\nran\n"),
        "{run}"
    );
    run.says("cannot write reports to /etc/reports");
    user.sh("srun --nsys-strict --nsys-output=/etc/reports echo ran")
        .exits(1)
        .prints("");
}

#[test]
fn users_text_stays_text() {
    let user = User::new();
    let options = r#"-J $'../$(touch x)\n%p' --nsys-output='a %% b/%x' --nsys-args="--env-var='A=\$(touch y);z'""#;
    user.sh(&format!("srun {options} printenv A"))
        .exits(0)
        .prints("$(touch y);z\n")
        .says(r".._$(touch x)\n%p");
    assert_eq!(user.reported(), [0]);
    assert!(user.only_rank().path.starts_with(user.folder.join("a % b")));
    user.sh("test ! -e x -a ! -e y").exits(0);
}

mod alone {
    use super::*;

    #[test]
    fn forced_values_never_crash_slurmstepd_or_drain_a_node() {
        let mut site = Site::alone();
        let line = std::fs::read_to_string(PLUGSTACK).unwrap();
        for mode in ["optional", "required"] {
            site.write(PLUGSTACK, line.replace("optional", mode));
            let user = User::at(&site);
            let options = [
                "nsys",
                "nsys_ranks",
                "nsys_output",
                "nsys_capture",
                "nsys_sample",
                "nsys_use",
                "nsys_args",
            ];
            let huge = "$(printf %0100000d 7)";
            let values = options
                .iter()
                .flat_map(|option| [(*option, huge), (*option, r"$'\xff\n%n%s'")]);
            for (option, value) in values.chain([
                ("nsys", "cdua"),
                ("nsys_ranks", "9-1"),
                ("nsys_output", "%z"),
            ]) {
                // Only slurmstepd reads this form of the option, so srun does not check it.
                let forced = format!("export _SLURM_SPANK_OPTION_nsys_{option}={value}");
                user.sh(&format!("{forced}; srun -N2 echo ran"))
                    .exits(0)
                    .prints("ran\nran\n");
            }
            let forced = format!(
                "export _SLURM_SPANK_OPTION_nsys_nsys_batch= _SLURM_SPANK_OPTION_nsys_nsys={huge}"
            );
            user.sh(&format!("{forced}; sbatch --wait -o out --wrap 'echo ran'"))
                .exits(0);
            assert!(
                user.read("out").ends_with("Keep it to 4096 bytes.\nran\n"),
                "{}",
                user.read("out")
            );
            let forced = "_SLURM_SPANK_OPTION_nsys_nsys=cdua";
            user.sh(&format!("{forced} srun echo ran"))
                .exits(0)
                .says("running unprofiled: --nsys: unknown API 'cdua'");
            user.sh(&format!("{forced} srun --nsys-strict echo ran"))
                .exits(1)
                .prints("");
            assert!(user.ranks().is_empty());
            user.sh("srun --nsys true").exits(0);
            assert_eq!(user.reported(), [0]);
            assert_nodes_are_healthy();
        }
    }
}
