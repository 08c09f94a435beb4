//! The packages that `make arm-packages` has cross-built.

use crate::sh;

const UNPACK_DEBS: &str = r#"for deb in "$PACKAGES"/*.deb; do dpkg-deb -x "$deb" $WORK; done"#;
const UNPACK_RPMS: &str =
    r#"for rpm in "$PACKAGES"/*.rpm; do rpm2archive - <"$rpm" | tar -xzC $WORK; done"#;

#[test]
#[ignore = "needs `make arm-packages`"]
fn the_packages_are_labelled_for_arm_and_need_its_libc() {
    let debs = sh(r#"for deb in "$PACKAGES"/*.deb; do dpkg-deb -f "$deb" Architecture; done"#);
    assert_eq!(debs, "arm64\narm64\n");
    let needs = sh(r#"dpkg-deb -f "$PACKAGES"/slurm-nsys_* Depends"#);
    assert!(
        needs.contains("libc6") && !needs.contains("cross"),
        "{needs}"
    );

    let rpms = sh(r#"rpm -qp --qf '%{ARCH}\n' "$PACKAGES"/*.rpm"#);
    assert_eq!(rpms, "aarch64\naarch64\n");
    let needs = sh(r#"rpm -qp --requires "$PACKAGES"/*.rpm"#);
    assert!(
        needs.contains("slurm-nsys(aarch-64)")
            && needs.contains("libc.so.6")
            && !needs.contains("x86"),
        "{needs}"
    );
}

/// Arm servers often run a kernel with such pages, which cannot load what is less aligned.
#[test]
#[ignore = "needs `make arm-packages`"]
fn each_program_is_for_arm_and_is_aligned_for_pages_of_64_kib() {
    for unpack in [UNPACK_DEBS, UNPACK_RPMS] {
        let headers = sh(&format!(
            "{unpack}; LC_ALL=C readelf -hlW $(find $WORK/usr/{{bin,libexec,lib/slurm-nsys}} -type f)"
        ));
        let last_words = |label: &str| -> Vec<&str> {
            let lines = headers
                .lines()
                .filter(|line| line.trim_start().starts_with(label));
            lines
                .filter_map(|line| line.split_whitespace().last())
                .collect()
        };
        let (machines, alignments) = (last_words("Machine:"), last_words("LOAD"));
        assert!(!machines.is_empty() && !alignments.is_empty(), "{headers}");
        assert!(machines.iter().all(|it| *it == "AArch64"), "{headers}");
        assert!(alignments.iter().all(|it| *it == "0x10000"), "{headers}");
    }
}
