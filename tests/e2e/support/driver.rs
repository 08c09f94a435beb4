//! What a driver from R610 on shows of its `profiler-device` node, with the counters restricted.
//!
//! The node is a real one, so the kernel enforces its ACL. It has the numbers of /dev/null, and the
//! driver's files are made to agree with those.

use super::GpuNode;

pub const DEVICE: &str = "/dev/nvidia-caps/nvidia-cap3";

pub struct NewDriver<'a>(&'a GpuNode);

impl NewDriver<'_> {
    /// The node is as slurm-nsys-counters.service leaves it.
    pub fn on(node: &GpuNode) -> NewDriver<'_> {
        node.set("driver/nvidia/params", "RmProfilingAdminOnly: 1\n");
        node.set(
            "devices",
            "Character devices:\n234 nvidia-caps-imex-channels\n  1 nvidia-caps\n",
        );
        node.site
            .sh("mkdir -p /nodes/n1/gpu/driver/nvidia/capabilities /dev/nvidia-caps")
            .exits(0);
        node.as_operator("mount --bind /run/gpu-double/devices /proc/devices")
            .exits(0);
        let driver = NewDriver(node);
        driver.reset();
        driver
    }

    pub fn reset(&self) {
        self.set_modify(0);
        self.0
            .site
            .sh(&format!("rm -f {DEVICE}; mknod -m 400 {DEVICE} c 1 3"))
            .exits(0);
    }

    pub fn set_modify(&self, value: u32) {
        let text = format!("DeviceFileMinor: 3\nDeviceFileMode: 256\nDeviceFileModify: {value}\n");
        self.0
            .set("driver/nvidia/capabilities/profiler-device", &text);
    }

    /// The users who can open the node.
    pub fn readers(&self) -> String {
        let each = format!(
            "setpriv --reuid=$user --regid=$user --clear-groups cat {DEVICE} && echo $user"
        );
        self.0
            .site
            .sh(&format!("for user in user1 user2; do {each}; done | xargs"))
            .stdout
            .trim()
            .into()
    }

    /// The node's mode and the bytes of its ACL.
    pub fn permissions(&self) -> String {
        let acl = format!(
            "import os; print(*(os.getxattr('{DEVICE}', name) for name in os.listxattr('{DEVICE}')))"
        );
        self.0
            .site
            .sh(&format!("stat -c %a {DEVICE}; python3 -c \"{acl}\""))
            .exits(0)
            .stdout
    }

    /// Gives the node an ACL with one named user, as a site could.
    pub fn set_acl(&self, uid: u32, permissions: u32, mask: u32) {
        let entries =
            format!("2, 1, 4, -1, 2, {permissions}, {uid}, 4, 0, -1, 16, {mask}, -1, 32, 0, -1");
        let script = format!(
            "import os, struct; os.setxattr('{DEVICE}', 'system.posix_acl_access', struct.pack('<I' + 'HHi' * 5, {entries}))"
        );
        self.0.site.sh(&format!("python3 -c \"{script}\"")).exits(0);
    }
}

impl Drop for NewDriver<'_> {
    fn drop(&mut self) {
        self.0.as_operator("umount -l /proc/devices");
        self.0.site.sh("rm -r /dev/nvidia-caps");
    }
}
