//! `srun --pty`. Each dialogue runs without and with `--nsys`.

use crate::support::{Terminal, User};

fn both_ways(command: &str, code: i32, dialogue: impl Fn(&mut Terminal)) {
    let user = User::new();
    for option in ["", "--nsys"] {
        let mut terminal = Terminal::open(&user, &format!("srun {option} --pty {command}"));
        dialogue(&mut terminal);
        assert_eq!(terminal.exit_code(), Some(code), "srun {option}");
    }
    assert_eq!(user.reported(), [0]);
}

#[test]
fn the_program_has_the_terminal_and_dev_tty() {
    let program = "test -t 0 -a -t 1 -a -t 2 && stty size && read -r line </dev/tty && echo \"got $line\" >/dev/tty";
    both_ways(&format!("sh -c '{program}'"), 0, |terminal| {
        terminal
            .expect("31 117")
            .press("hello\r")
            .expect("got hello");
    });
}

#[test]
fn ctrl_c_reaches_the_program_once() {
    let program = "n=0; trap n=\\$\\(\\(n+1\\)\\) INT; echo trapping; until ((n)); do sleep 0.1; done; sleep 1; echo count $n";
    both_ways(&format!("bash -c '{program}; exit 5'"), 5, |terminal| {
        terminal.expect("trapping").press("\x03").expect("count 1");
    });
}

#[test]
fn a_shell_has_job_control() {
    both_ways("env PS1='ready> ' bash --norc -i", 9, |terminal| {
        terminal
            .expect("ready> ")
            .press("tr a-z A-Z\r")
            .press("one\n")
            .expect("ONE");
        terminal.press("\x1a").expect("Stopped").expect("ready> ");
        terminal
            .press("fg\r")
            .expect("tr a-z A-Z")
            .press("two\n")
            .expect("TWO");
        terminal
            .press("\x03")
            .expect("ready> ")
            .press("echo status $?\r")
            .expect("status 130");
        terminal.press("exit 9\r");
    });
}
