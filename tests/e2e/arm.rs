//! What differs on Arm: see `make arm-vm`.

use crate::support::GpuNode;

#[test]
fn arms_nsys_is_found_to_be_older_than_the_driver() {
    let node = GpuNode::new("version = 1");
    node.user.sh("uname -m").prints("aarch64\n");
    // This nsys stops at its probe, because CUDA tracing can hang with no real driver.
    node.user.write(
        "brief",
        "#!/bin/sh\ncase $* in *--output=*) exit 1;; esac\nexec nsys \"$@\"",
    );
    node.user
        .sh("ln -s /opt/nsys/target-linux-sbsa-armv8/libcupti* .")
        .exits(0);
    node.user
        .sh("srun --nsys=cuda --nsys-use=./brief true")
        .says("knows CUDA up to 12.4, but the driver on n1 has 12.8");
}
