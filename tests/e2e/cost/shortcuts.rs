//! What nsys is spared after the program's end takes nothing from the report.

use super::build_many;
use crate::support::{Rank, User};

#[test]
fn nsys_alone_compresses_lightly_and_gets_no_kernel_symbols_without_addresses() {
    let user = User::new();
    let look = "echo $NSYS_CONFIG_DIRECTIVES $(sed -n '/ T _stext$/{p;q}' /proc/kallsyms)";
    user.write(
        "looking",
        format!("#!/bin/sh\n{look} >seen\nexec nsys \"$@\""),
    );
    user.write("program", format!("#!/bin/sh\n{look}"));
    let run = user.sh("NSYS_CONFIG_DIRECTIVES=A=1 srun --nsys=nvtx --nsys-sample=none --nsys-use=./looking ./program");
    let symbol = user.sh("./program").stdout;
    run.exits(0).prints(&format!("A=1 {symbol}"));
    let left = if symbol.starts_with("0000") {
        ""
    } else {
        &symbol
    };
    assert_eq!(
        user.read("seen").trim(),
        format!("UseLZ4HighCompression=false;A=1 {left}").trim()
    );

    // Root sees addresses, unless the kernel hides them from all.
    let (program, library) = (
        user.folder.join("program"),
        "/usr/libexec/slurm-nsys/libnsys_perf.so",
    );
    let symbol = user.as_root(&program.display().to_string()).stdout;
    let left = if symbol.starts_with("0000") {
        "\n"
    } else {
        &symbol
    };
    user.as_root(&format!("LD_PRELOAD={library} {}", program.display()))
        .prints(left);
}

#[test]
fn the_report_holds_what_that_of_typed_nsys_holds() {
    let user = User::new();
    build_many(&user);
    user.sh("srun --nsys=nvtx --nsys-sample=none ./many 30000")
        .exits(0);
    let ours = user.only_rank();
    let typed = "TMPDIR=$PWD srun nsys profile --trace=nvtx --sample=none --cpuctxsw=none -o typed ./many 30000";
    user.sh(typed).exits(0);
    let typed = Rank {
        path: user.folder.join("typed.json"),
        manifest: ours.manifest.clone(),
    };
    let ranges = "select text, count(*), count(distinct start) from NVTX_EVENTS where end >= start group by text";
    assert_eq!(
        [&ours, &typed].map(|rank| rank.sql(ranges)),
        ["many|30000|30000"; 2]
    );
}
