//! What the packages hold.

use crate::sh;
use std::collections::BTreeSet;

/// Prints `MODE OWNER/GROUP PATH` for each file, without what only packages have or name in their own way.
const TIDY: &str = r#"awk '/^-/ { print $1, $2, $NF }' | grep -v '/share/\(doc\|licenses\|lintian\)/' |
    sed -E 's, \./, /,; s,\.gz$,,; s, /lib/, /usr/lib/,; s,vendor-completions,site-functions,; /\.so$/s/^-rwxr-xr-x/-rw-r--r--/' | sort"#;

fn debs(files: &str) -> String {
    sh(&format!(
        "for deb in {files}; do dpkg-deb -c \"$deb\"; done | {TIDY}"
    ))
}

#[test]
fn each_package_holds_what_make_installs_and_only_the_helper_is_setuid() {
    for (name, target, setuid) in [
        ("slurm-nsys", "install-base", ""),
        (
            "slurm-nsys-helper",
            "install-helper",
            "-rwsr-xr-x root/root /usr/libexec/slurm-nsys/helper",
        ),
    ] {
        let installed = sh(&format!(
            "flock target/install.lock make -s {target} DESTDIR=$WORK >&2
            find $WORK -printf '%M root/root /%P\\n' | {TIDY}"
        ));
        assert_eq!(debs(&format!("\"$PACKAGES\"/deb/1/{name}_*")), installed);
        let format = "[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME} %{FILENAMES}\\n]";
        assert_eq!(
            sh(&format!(
                "rpm -qp --qf '{format}' \"$PACKAGES\"/rpm/1/{name}-[0-9]* | {TIDY}"
            )),
            installed
        );
        assert_eq!(
            installed
                .lines()
                .filter(|line| line[..10].contains('s'))
                .collect::<String>(),
            setuid
        );
    }
}

#[test]
fn the_policy_is_the_one_config_file() {
    let conffiles = sh("dpkg-deb -I \"$PACKAGES\"/deb/1/slurm-nsys_* conffiles");
    assert_eq!(conffiles, "/etc/slurm-nsys/policy.toml\n");
    let flagged =
        sh("rpm -qp --qf '[%{FILEFLAGS:fflags} %{FILENAMES}\\n]' \"$PACKAGES\"/rpm/1/* | grep ^c");
    assert_eq!(flagged, "cn /etc/slurm-nsys/policy.toml\n");
}

#[test]
fn lintian_finds_nothing() {
    assert_eq!(
        sh("lintian --fail-on error,warning \"$PACKAGES\"/deb/1/*.deb"),
        ""
    );
}

#[test]
fn rpmlint_finds_nothing() {
    let report =
        sh("rpmlint --strict --config packaging/rpm/rpmlint.toml \"$PACKAGES\"/rpm/1/*.rpm");
    assert!(
        report.contains("2 packages and 0 specfiles checked; 0 errors, 0 warnings"),
        "{report}"
    );
}

#[test]
fn the_notices_name_each_crate_in_the_programs_and_the_rpm_a_licence_of_each() {
    let unpack = "dpkg-deb -x \"$PACKAGES\"/deb/1/slurm-nsys_* $WORK; dpkg-deb -x \"$PACKAGES\"/deb/1/*helper* $WORK";
    let notices = sh(&format!(
        "{unpack}; zcat $WORK/usr/share/doc/slurm-nsys/THIRD-PARTY.gz"
    ));
    // A crate that can panic leaves the path of its source. Those of the standard library lie elsewhere.
    let seen = sh(&format!(
        r"{unpack}; grep -rahoP 'registry/src/[^/]+/\K[\w-]+-\d+\.\d+\.\d+' $WORK/usr/{{bin,lib,libexec}} | sort -u"
    ));
    assert!(seen.contains("rusqlite") && seen.contains("caps"), "{seen}");
    for (name, version) in seen.lines().filter_map(|line| line.rsplit_once('-')) {
        assert!(
            notices.contains(&format!("\n==== {name} v{version}")),
            "{name} {version}"
        );
    }

    let tag = sh("rpm -qp --qf '%{LICENSE}' \"$PACKAGES\"/rpm/1/slurm-nsys-[0-9]*");
    let named: BTreeSet<&str> = tag.split(" AND ").collect();
    for line in notices
        .split("The crates are:\n\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty())
    {
        for term in line
            .splitn(3, ' ')
            .nth(2)
            .unwrap()
            .replace('/', " OR ")
            .split(" AND ")
        {
            assert!(
                term.split(" OR ")
                    .any(|choice| named.contains(choice.trim_matches([' ', '(', ')']))),
                "{line}"
            );
        }
    }
}
