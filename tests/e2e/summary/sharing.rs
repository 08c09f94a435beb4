//! What the manual calls safe to pass on holds no secret.

use super::QUIET;
use crate::support::User;

#[test]
fn a_token_in_the_environment_or_the_arguments_reaches_only_the_report() {
    let user = User::new();
    user.build_ranges();
    let job = format!(
        "HF_TOKEN=PLANTED0 HARMLESS=PLANTED1 srun {QUIET} -J --token=PLANTED2 --nsys-output=out \
         --nsys-args=--env-var=API_KEY=PLANTED3 sh -c './ranges 3; : --password PLANTED4' \
         --api-key PLANTED5 hf_PLANTED6abcdefghijkl db://ann:PLANTED7@host visible"
    );
    user.sh(&job).exits(0);
    let export = "nsys export --quiet=true --type=sqlite -o whole.sqlite out/rank0000.nsys-rep";
    user.sh(&format!("{export} && grep -q PLANTED0 whole.sqlite"))
        .exits(0);

    let script = "set -e; mkdir shared scratch; export TMPDIR=$PWD/scratch; cd shared
        slurm-nsys summary ../out --html summary.html >summary.txt 2>&1
        slurm-nsys summary ../out --json --srun >summary.json
        slurm-nsys summary ../out --csv >summary.csv
        slurm-nsys diff ../out ../out --html diff.html --json >diff.json
        slurm-nsys list ../out --json >list.json
        slurm-nsys timeline ../out -o run.pftrace";
    user.sh(script).exits(0);
    user.sh("grep -rl PLANTED shared out/.nsys-work-* scratch")
        .prints("");
    user.sh("grep -L visible shared/*.{html,json,pftrace}")
        .prints("");
}
