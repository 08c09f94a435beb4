//! A plugin that enters a container as pyxis does, and Slurm's own --container. Apptainer is in conda.rs.

use crate::support::{PLUGSTACK, POLICY, Site, User};

const NSYS: &str = "--nsys=nvtx --nsys-use=/opt/nsys/bin/nsys";

fn with_plugin(site: &mut Site, goes_first: bool) -> User {
    let user = User::at(site);
    let version = "$(srun -V | tr . ' ' | awk '{ print $2 * 65536 + $3 * 256 }')";
    user.sh(&format!("gcc -shared -fPIC -DVERSION={version} -o container.so container.c; mkdir app")).exits(0);
    user.build_ranges();
    user.sh("mv ranges app").exits(0);
    let mut lines =
        [std::fs::read_to_string(PLUGSTACK).unwrap(), format!("required {}/container.so\n", user.folder.display())];
    lines.rotate_left(goes_first.into());
    site.write(PLUGSTACK, lines.concat());
    user
}

#[test]
fn reports_reach_the_host_from_a_container_that_has_nsys() {
    let mut site = Site::alone();
    let user = with_plugin(&mut site, false);
    user.sh("ln -s $PWD link").exits(0);
    let folder = user.folder.display();
    let program =
        "sh -c \"test ! -e $PWD/link -a -f \\$JULIA_CUDA_NSYS && ! ls /proc/self/fd/*/link && $PWD/app/ranges 2\"";
    for (output, shown) in [("nsys-%j", "nsys-"), ("$PWD/link/new/%j", "link/new/"), ("'~/'${PWD##*/}/tilde", "tilde")]
    {
        let run =
            user.sh(&format!("CONTAINER_MOUNTS=\"/opt/nsys $PWD/app\" srun {NSYS} --nsys-output={output} {program}"));
        run.exits(0).prints("2 steps done\n").says(&format!("reports go to {folder}/{shown}"));
    }
    assert_eq!(user.ranks().iter().map(|rank| rank.ranges_named("compute")).collect::<Vec<_>>(), [2; 3]);
    user.sh(&format!("CONTAINER_MOUNTS=/opt/nsys srun {NSYS} --nsys-output=/results true")).exits(0).says("may vanish");
}

#[test]
fn the_perf_broker_serves_a_container_that_has_its_library() {
    let mut site = Site::alone();
    let user = with_plugin(&mut site, false);
    site.write(POLICY, "version = 1\n[[rule]]\nperf_job_level = 2");
    site.write("/nodes/n1/paranoid", "3\n");
    let srun = format!("srun -w n1 {NSYS} $PWD/app/ranges");
    user.sh(&format!("CONTAINER_MOUNTS=\"/opt/nsys $PWD/app\" {srun}")).exits(0).says("In a container, mount");
    if !crate::support::nsys_hangs_when_it_samples() {
        user.sh(&format!("CONTAINER_MOUNTS=\"/opt/nsys /usr/libexec $PWD/app\" {srun}")).exits(0).never_says("samples");
        assert!(user.ranks()[1].samples_of("ranges") > 0);
    }
}

#[test]
fn without_nsys_in_the_container_or_behind_its_plugin_the_job_runs_and_is_told_the_fix() {
    for (goes_first, fix) in [(false, "enroot mounts.d"), (true, "ahead of pyxis")] {
        let mut site = Site::alone();
        let user = with_plugin(&mut site, goes_first);
        let run = user.sh(&format!("CONTAINER_MOUNTS=$PWD/app srun {NSYS} $PWD/app/ranges 1"));
        run.exits(0).prints("1 steps done\n").says("running unprofiled").says(fix);
    }
}

#[test]
fn slurms_own_container_option_is_refused() {
    let user = User::new();
    user.sh("srun -n2 --container=$PWD --nsys echo ran")
        .prints("ran\nran\n")
        .says("Slurm's own --container cannot be profiled");
    user.sh("srun --container=$PWD --nsys-strict echo ran").fails().prints("");
    assert!(user.ranks().is_empty());
}
