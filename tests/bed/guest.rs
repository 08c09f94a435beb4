//! `--vm`, inside: sets up node n1 under the real systemd, and runs the command.

use crate::relay::{self, BOOTED, EXIT, STDERR, STDOUT};
use crate::{Options, cache, daemons, files, gpus, inside, mounts, process};
use anyhow::{Context, Result};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

const PORT: &str = "/dev/virtio-ports/relay";

pub fn run(options: &Options) -> Result<u8> {
    process::wait_until(Duration::from_secs(60), || Path::new(PORT).exists());
    let port = File::options().read(true).write(true).open(PORT)?;
    let line: &Mutex<File> = Box::leak(Box::new(Mutex::new(port.try_clone()?)));
    // Until this is sent, the host answers a failure by showing the console.
    set_up(options)?;
    relay::send(line, BOOTED, &[])?;

    let mut command = inside::command(options, std::env::var_os("HOST_HAS_TERMINAL").is_some());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let ((mut stdin, stdout), stderr) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .zip(child.stderr.take())
        .context("no pipes")?;
    thread::spawn(move || {
        while relay::receive(&port)
            .is_ok_and(|(_, bytes)| !bytes.is_empty() && stdin.write_all(&bytes).is_ok())
        {}
    });
    let outputs = [
        thread::spawn(|| relay::forward(stdout, line, STDOUT)),
        thread::spawn(|| relay::forward(stderr, line, STDERR)),
    ];
    let status = process::shell_status(child.wait()?);
    // A child left in the background may keep the pipes open.
    process::wait_until(Duration::from_secs(5), || {
        outputs.iter().all(thread::JoinHandle::is_finished)
    });
    relay::send(line, EXIT, &[status])?;
    loop {
        thread::park();
    }
}

fn set_up(options: &Options) -> Result<()> {
    std::env::set_current_dir("/")?;
    mounts::install(Path::new("/mnt"))?;
    for tag in ["nsys", "cache"]
        .into_iter()
        .chain(cache::tools(options).map(|_| "conda"))
    {
        let mount = format!(
            "mkdir -p /opt/{tag} && mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 {tag} /opt/{tag}"
        );
        process::run(&mut daemons::command(&["sh", "-c", &mount]))?;
    }
    files::write_all(options)?;
    gpus::attach("n1")?;
    daemons::start(options)
}
