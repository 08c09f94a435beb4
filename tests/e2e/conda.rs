//! These need the conda environment that `tests/cluster --nsys 2026.1` has.

use crate::support::{User, kernel_allows_samples};

#[test]
fn julia_prints_its_output_and_is_sampled() {
    let user = User::new();
    user.sh("srun --nsys=cuda,cublas julia test.jl").exits(0).prints("harmonic: 20.607\n");
    user.sh("nsys stats nsys-*/rank0000.nsys-rep").exits(0);
    if kernel_allows_samples() {
        assert!(user.only_rank().samples_of("julia") > 0);
    }
}

#[test]
fn an_activated_conda_environment_finds_its_own_python_and_modules() {
    let activate = "export CONDA_PREFIX=/opt/conda PATH=/opt/conda/bin:$PATH";
    let program = "import sys, sqlite3; print(sys.prefix, sqlite3.__file__.startswith(sys.prefix))";
    User::new().same_job(&format!("{activate}; srun $NSYS python3 -c '{program}'")).prints("/opt/conda True\n");
}
