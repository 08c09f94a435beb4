//! A person at a terminal.

use super::{User, wait_until};
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

pub struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    /// How much of the screen earlier calls of `expect` have used up.
    seen: usize,
    shell: Child,
}

impl Terminal {
    pub fn open(user: &User, script: &str) -> Terminal {
        let size = nix::pty::Winsize {
            ws_row: 31,
            ws_col: 117,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pty = nix::pty::openpty(&size, None).unwrap();
        // The copies are close-on-exec.
        let (keyboard, line) = (File::from(pty.master.try_clone().unwrap()), || {
            pty.slave.try_clone().unwrap()
        });
        let mut command = user.command(&["setsid", "--ctty"], script);
        let shell = command
            .env("TERM", "dumb")
            .stdin(line())
            .stdout(line())
            .stderr(line())
            .spawn()
            .unwrap();
        let screen = Arc::new(Mutex::new(String::new()));
        let (mut source, sink) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut bytes) {
                sink.lock()
                    .unwrap()
                    .push_str(&String::from_utf8_lossy(&bytes[..count]));
            }
        });
        Terminal {
            keyboard,
            screen,
            seen: 0,
            shell,
        }
    }

    pub fn press(&mut self, keys: &str) -> &mut Terminal {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Terminal {
        let find = || self.screen.lock().unwrap()[self.seen..].find(text);
        wait_until(&format!("the terminal shows {text:?}"), || find().is_some());
        self.seen += find().unwrap() + text.len();
        self
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.shell.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Shown only if the test fails.
        println!(
            "the terminal showed:\n{}",
            self.screen
                .lock()
                .unwrap_or_else(|error| error.into_inner())
        );
    }
}
