//! Builds as an operator would, outside this checkout.

use crate::sh;

const LIST: &str =
    "list() { for deb; do dpkg-deb -c \"$deb\" | awk '{ print $1, $2, $6 }'; done; }";

#[test]
fn a_clone_builds_the_debs_for_the_slurm_of_a_header() {
    // The clone starts with a copy of the compiled crates. Files that are the same get the same
    // times, so that cargo rebuilds only the plugin and whatever is not committed.
    let names = sh(&format!(
        "{LIST}; git clone -q . $WORK/clone; mkdir $WORK/clone/target
        git -C $WORK/clone ls-files | while read -r file; do
            if cmp -s \"$file\" \"$WORK/clone/$file\"; then touch -r \"$file\" \"$WORK/clone/$file\"; fi
        done
        flock target/install.lock cp -a target/release $WORK/clone/target; cd $WORK/clone
        echo '#define SLURM_VERSION_NUMBER 0x170206' >../version.h
        env -u SLURM_VERSION make deb SLURM_HEADER=$WORK/version.h >&2
        diff <(list dist/*) <(list \"$PACKAGES\"/deb/1/*) >&2; git status --porcelain
        dpkg-deb -f dist/slurm-nsys_* Version; dpkg-deb -f dist/slurm-nsys_* Depends | grep -o 'slurm-smd ([^)]*)'"
    ));
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        names,
        format!("{version}+slurm23.02-1\nslurm-smd (>= 23.02~)\nslurm-smd (<< 23.03~)\n")
    );
}

#[test]
fn a_build_with_no_release_of_slurm_says_how_to_name_one() {
    for (setting, fix) in [
        ("SLURM_HEADER=/none", "make rpm SLURM_VERSION=24.11"),
        ("SLURM_VERSION=new", "as 24.11"),
    ] {
        let complaint = sh(&format!(
            "! env -u SLURM_VERSION make rpm DIST=$WORK {setting} 2>&1"
        ));
        assert!(complaint.contains(fix), "{complaint}");
    }
}

#[test]
#[ignore = "compiles every crate"]
fn the_tarball_builds_both_kinds_with_no_network_and_no_cache_of_crates() {
    let built = sh(&format!(
        "{LIST}; make dist DIST=$WORK >&2; cd $WORK; tar -xf *.tar.gz; cd slurm-nsys-*/
        CARGO_HOME=$WORK/empty unshare --map-root-user --net make deb rpm >&2
        diff <(list dist/*.deb) <(list \"$PACKAGES\"/deb/1/*) >&2; ls dist"
    ));
    assert_eq!(
        built,
        sh("cd \"$PACKAGES\"; basename -a deb/1/* rpm/1/* | sort")
    );
}
