//! The program gets the user's environment, and nsys's additions to it.

use crate::support::{Output, User};
use std::collections::BTreeMap;

fn variables(run: &Output) -> BTreeMap<&str, &str> {
    run.stdout
        .split('\0')
        .filter_map(|entry| entry.split_once('='))
        .collect()
}

#[test]
fn nothing_is_lost_or_changed_and_none_of_our_variables_remain() {
    let user = User::new();
    let script = r#"export ODD=$'a\nb \xff' EMPTY= LD_LIBRARY_PATH=/my/lib TMPDIR=$PWD
        salloc -Q srun $NSYS ${NSYS:+--nsys-ranks=0 --nsys-output=out} env -0"#;
    let (plain, profiled) = user.both_ways(script);
    let (plain, profiled) = (variables(&plain), variables(&profiled));
    let differs_by_run = |name: &str| name.starts_with("SLURM") || name == "_";
    for (name, value) in &plain {
        assert!(profiled.contains_key(name), "{name} is lost");
        assert!(
            differs_by_run(name) || profiled[name] == *value,
            "{name} is now {}",
            profiled[name]
        );
    }
    assert_eq!(profiled["LD_LIBRARY_PATH"], "/my/lib");
    for (name, value) in profiled
        .iter()
        .filter(|(name, _)| !plain.contains_key(*name))
    {
        assert!(
            !name.contains("SLURM") && !value.contains("libexec/slurm-nsys"),
            "{name}={value}"
        );
    }
    assert_eq!(user.reported(), [0]);
}

#[test]
fn inherited_options_leave_no_variable_in_the_program() {
    let user = User::new();
    let run = user
        .sh("salloc -Q --nsys --nsys-sample=none srun env")
        .exits(0);
    assert!(
        run.stdout.contains("SLURM_JOB_ID=") && !run.stdout.contains("SPANK"),
        "{run}"
    );
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_users_preload_stays_first_and_is_loaded_into_the_program_alone() {
    let user = User::new();
    let source = "#include <stdio.h>\n#include <stdlib.h>\nextern char *program_invocation_short_name;\n\
        __attribute__((constructor)) static void f(void) { if (!getenv(\"SLURM_PROCID\")) return;\n\
        FILE *log = fopen(\"loaded\", \"a\"); fprintf(log, \"%s\\n\", program_invocation_short_name); fclose(log); }\n";
    user.write("mine.c", source);
    user.sh("gcc -shared -fPIC -o mine.so mine.c").exits(0);
    let run = user
        .sh("srun --nsys --export=ALL,LD_PRELOAD=$PWD/mine.so printenv LD_PRELOAD")
        .exits(0);
    assert!(
        run.stdout
            .starts_with(&format!("{}/mine.so:", user.folder.display())),
        "{run}"
    );
    assert_eq!(user.read("loaded"), "printenv\n");
    assert_eq!(user.reported(), [0]);
}

#[test]
fn an_activated_virtualenv_finds_its_own_python_and_modules() {
    let user = User::new();
    user.sh("python3 -m venv --without-pip env && echo 'x = 42' >\"$(echo env/lib/*/site-packages)/mine.py\"").exits(0);
    let run = user.same_job(
        ". env/bin/activate; srun $NSYS python -c 'import sys, mine; print(mine.x, sys.prefix)'",
    );
    run.prints(&format!("42 {}/env\n", user.folder.display()));
}

#[test]
fn a_secret_is_left_out_of_the_report_or_named_once() {
    let user = User::new();
    let run = user
        .sh("HF_TOKEN=hf_0ddba11 srun -N2 -n4 --nsys true")
        .exits(0)
        .never_says("hf_0ddba11");
    let rank = &user.ranks()[0];
    assert!(!rank.manifest.to_string().contains("hf_0ddba11"));
    rank.count("StringIds");
    let is_in_the_report = user
        .sh("grep -qa hf_0ddba11 nsys-*/rank0000.1.exported")
        .code
        == 0;
    assert_eq!(
        run.our_lines()
            .iter()
            .filter(|line| line.contains("HF_TOKEN"))
            .count(),
        is_in_the_report as usize
    );
}
