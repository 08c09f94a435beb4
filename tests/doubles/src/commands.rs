//! `dcgmi` and `systemctl`, by the name that it is called by.

mod state;

use state::{GPUS, called, path, read, set_flag};
use std::time::{Duration, SystemTime};

fn main() {
    let words: Vec<String> = std::env::args().collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    std::process::exit(if words[0].ends_with("dcgmi") {
        dcgmi(&words[1..])
    } else {
        systemctl(&words[1..])
    });
}

/// It prints its errors to stdout, and exits with 256 less DCGM's error number.
fn dcgmi(words: &[&str]) -> i32 {
    let (["profile", flag] | ["profile", flag, "--host", _]) = *words else {
        return 254;
    };
    let Some(verb @ ("pause" | "resume")) = flag.strip_prefix("--") else {
        return 254;
    };
    let fault = called(
        &format!("dcgmi-{verb}"),
        &format!("dcgmi {}", words.join(" ")),
    );
    let code = fault.unwrap_or(if read("model") == "h100" { 250 } else { 0 });
    // After a timeout the engine still carries the request out.
    if code == 0 || code == 245 {
        set_flag("changed/dcgm-paused", verb == "pause");
    }
    match code {
        0 => println!("Successfully {verb}d profiling."),
        235 => {
            std::thread::sleep(Duration::from_secs(5));
            println!("Error: unable to establish a connection to the specified host: localhost");
            println!(
                "Error: Unable to connect to host engine. Host engine connection invalid/disconnected."
            );
        }
        245 => println!("Error: unable to {verb} profiling metrics: Timeout."),
        250 => println!("Error: unable to {verb} profiling metrics: Feature not supported."),
        _ => println!("Error: unable to {verb} profiling metrics: No permission."),
    }
    code
}

/// A unit's file holds its state and the id of its latest start.
fn systemctl(words: &[&str]) -> i32 {
    let plain: Vec<&str> = words
        .iter()
        .copied()
        .filter(|word| !word.starts_with('-'))
        .collect();
    let [verb, unit] = plain[..] else { return 1 };
    let fault = called(
        &format!("systemctl-{verb}"),
        &format!("systemctl {}", words.join(" ")),
    );
    let file = format!("units/{unit}");
    let text = read(&file);
    let (now, run) = text.split_once(' ').unwrap_or((&text, ""));
    // Killing the real systemctl does not stop systemd half way, so a stop can always finish a start.
    let draft = path(&format!("draft-{unit}"));
    let set = |state: &str| {
        let _ = std::fs::write(&draft, state);
        // As with systemd, every user can ask for a unit's state, whatever the caller's umask.
        let _ =
            std::fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644));
        let _ = std::fs::rename(&draft, path(&file));
    };
    // The daemon holds every GPU while it runs, unless it is set up as on Ubuntu.
    let hold_gpus = |on: bool| {
        if unit == "nvidia-persistenced.service" && !(on && path("no-persistence-mode").exists()) {
            for gpu in 0..GPUS {
                set_flag(&format!("changed/daemon-holds-{gpu}"), on);
            }
        }
    };
    match (verb, now, fault) {
        ("start", _, Some(_)) => set("failed"),
        (_, _, Some(_)) => {}
        ("show", "", _) => println!("LoadState=not-found\nActiveState=inactive\nInvocationID="),
        ("show", "masked", _) => println!("LoadState=masked\nActiveState=inactive\nInvocationID="),
        ("show", ..) => println!("LoadState=loaded\nActiveState={now}\nInvocationID={run}"),
        ("is-active", ..) => return if now == "active" { 0 } else { 3 },
        (_, "", _) => return 5,
        ("start" | "restart", "masked", _) => return 1,
        ("start", "inactive" | "failed", _) | ("restart", ..) => {
            set(&format!(
                "active {:032x}",
                SystemTime::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_nanos()
            ));
            hold_gpus(true);
        }
        ("stop", "active", _) | ("reset-failed", "failed", _) => {
            hold_gpus(false);
            set("inactive");
        }
        ("start" | "stop" | "reset-failed", ..) => {}
        _ => return 1,
    }
    fault.unwrap_or(0)
}
