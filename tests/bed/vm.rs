//! `--vm`, on the host: boots the cached image under emulation. Nested KVM can hang at boot.

use crate::host::OWN;
use crate::relay::{self, EXIT, STDERR, STDIN, STDOUT};
use crate::{Options, cache, host, process, stage};
use anyhow::{Context, Result};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs};

const BOOT_PATIENCE: Duration = Duration::from_secs(900);

/// As the caller.
pub fn stage(options: &Options, tree: &Path, staged: &Path) -> Result<()> {
    let program = if options.arm {
        let arguments = [
            "--workspace",
            "--bin=cluster",
            "--features=slurm-nsys-tests/in-cluster",
        ];
        let built = stage::cargo_build(options, tree, &arguments)?;
        fs::copy(
            built.join("debug/cluster"),
            staged.join(OWN).join("cluster-arm"),
        )?;
        "cluster-arm"
    } else {
        "cluster"
    };
    let mut words = process::own_command_line(&["--phase=guest".into()])?;
    let kept = ["TERM", "CI"]
        .iter()
        .filter_map(|name| Some(format!("{name}={}", env::var(name).ok()?).into()));
    let terminal = io::stdin()
        .is_terminal()
        .then(|| "HOST_HAS_TERMINAL=1".into());
    words.splice(
        0..1,
        kept.chain(terminal)
            .chain([format!("/mnt/{OWN}/{program}").into()]),
    );
    Ok(fs::write(
        staged.join(OWN).join("arguments"),
        words
            .iter()
            .flat_map(|word| [word.as_bytes(), b"\0"].concat())
            .collect::<Vec<_>>(),
    )?)
}

/// Runs the cache's qemu with its own loader and libraries, so that the host needs no package.
fn unpacked_qemu(options: &Options, program: &str) -> Command {
    let root = cache::qemu(options).path(&options.cache);
    let libraries = ["lib", "usr/lib"].map(|base| root.join(base).join("x86_64-linux-gnu"));
    let mut qemu = host::dying_with_us("TERM");
    qemu.arg("setsid");
    // The scheduler shares the cores among sessions, and a cluster beside us has dozens of them.
    // With a higher priority the guest's one CPU still gets a core, and does not finish last.
    // The Arm guest runs too few tests to need that.
    if !options.arm {
        let prioritize = r#"echo -10 2>/dev/null >/proc/self/autogroup; exec nice -n -10 "$@""#;
        qemu.args(["sh", "-c", prioritize, "-"]);
    }
    qemu.args(["timeout", "-k", "5", "12h"])
        .arg(libraries[0].join("ld-linux-x86-64.so.2"))
        .arg("--library-path")
        .arg(
            libraries
                .each_ref()
                .map(|path| path.as_os_str())
                .join(":".as_ref()),
        )
        .arg(root.join("usr/bin").join(program))
        .env("QEMU_MODULE_DIR", libraries[1].join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(root.join(firmware));
    }
    qemu
}

fn qemu(options: &Options) -> Command {
    let image = cache::vm_image(options).path(&options.cache);
    // qemu separates settings by commas.
    let escaped = |path: &Path| path.display().to_string().replace(',', ",,");
    // Neoverse N1 is this qemu's nearest to the cores of Grace.
    let (program, machine, cpu, console) = if options.arm {
        ("qemu-system-aarch64", "virt", "neoverse-n1", "ttyAMA0")
    } else {
        ("qemu-system-x86_64", "pc", "max", "ttyS0")
    };
    let mut qemu = unpacked_qemu(options, program);
    qemu.args(["-machine", machine]);
    qemu.args(["-nodefaults", "-no-reboot", "-display", "none"]);
    // The guest's clock advances by 4 ns for each instruction, and in real time only while the
    // guest is idle. So a busy host slows the guest down, but makes nothing in it time out.
    qemu.args(["-icount", "shift=2"]);
    // With two CPUs, one can run code that the other is patching, as the kernel does when perf
    // events come and go. The emulator then gets that wrong at times, and the guest panics.
    qemu.args([
        "-accel", "tcg", "-cpu", cpu, "-smp", "1", "-m", "3G", "-nic", "none",
    ]);
    qemu.arg("-kernel")
        .arg(image.join("vmlinuz"))
        .arg("-initrd")
        .arg(image.join("initrd.img"));
    qemu.args([
        "-append",
        &format!("root=/dev/vda rw console={console} quiet panic=-1 mitigations=off"),
    ]);
    qemu.args([
        "-drive",
        &format!(
            "file={},format=raw,if=virtio,snapshot=on",
            escaped(&image.join("disk"))
        ),
    ]);
    qemu.args([
        "-chardev",
        "file,id=console,path=/dev/stdout,append=on",
        "-serial",
        "chardev:console",
    ]);
    qemu.args(["-device", "virtio-rng", "-device", "virtio-serial"]);
    qemu.args([
        "-chardev",
        "socket,id=relay,fd=0",
        "-device",
        "virtserialport,chardev=relay,name=relay",
    ]);
    let tools = cache::tools(options).map(|tools| ("conda", tools.path(&options.cache)));
    for (tag, path) in [
        ("staged", options.staged.clone()),
        ("cache", options.cache.clone()),
        ("nsys", cache::nsys(options).path(&options.cache)),
    ]
    .into_iter()
    .chain(tools)
    {
        qemu.args([
            "-virtfs",
            &format!(
                "local,path={},mount_tag={tag},security_model=none,readonly=on",
                escaped(&path)
            ),
        ]);
    }
    qemu
}

pub fn run(options: &Options) -> Result<u8> {
    let console = options.staged.join(OWN).join("console");
    let (line, theirs) = UnixStream::pair()?;
    let log = fs::File::options()
        .append(true)
        .create(true)
        .open(&console)?;
    let mut machine = qemu(options)
        .stdin(OwnedFd::from(theirs))
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    let status = talk(options, line);
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(machine.id() as i32),
        nix::sys::signal::SIGTERM,
    )?;
    machine.wait()?;
    status.with_context(|| {
        format!(
            "the VM fell silent. Its console:\n{}",
            fs::read_to_string(console).unwrap_or_default()
        )
    })
}

fn talk(options: &Options, line: UnixStream) -> Result<u8> {
    line.set_read_timeout(Some(BOOT_PATIENCE))?;
    relay::receive(&line)?;
    line.set_read_timeout(None)?;
    // The shell has a terminal of its own in the VM.
    let terminal = tcgetattr(io::stdin())
        .ok()
        .filter(|_| options.command.is_empty());
    if let Some(mut raw) = terminal.clone() {
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
    }
    let sender = Mutex::new(line.try_clone()?);
    std::thread::spawn(move || relay::forward(io::stdin(), &sender, STDIN));
    let status = loop {
        let _ = match relay::receive(&line) {
            Ok((STDOUT, bytes)) => io::stdout()
                .write_all(&bytes)
                .and_then(|()| io::stdout().flush()),
            Ok((STDERR, bytes)) => io::stderr().write_all(&bytes),
            Ok((EXIT, bytes)) => break bytes.first().copied().context("no status"),
            Ok(_) => Ok(()),
            Err(error) => break Err(error.into()),
        };
    };
    terminal
        .map(|earlier| tcsetattr(io::stdin(), SetArg::TCSANOW, &earlier))
        .transpose()?;
    status
}
