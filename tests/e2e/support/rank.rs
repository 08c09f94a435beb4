//! What one rank left.

use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Debug)]
pub struct Rank {
    pub path: PathBuf,
    pub manifest: Value,
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn export(report: &Path, database: &Path) -> Command {
    let mut export = Command::new("timeout");
    export.args([
        "-k",
        "5",
        "120",
        "nsys",
        "export",
        "--type=sqlite",
        "--lazy=false",
        "--output",
    ]);
    export.arg(database).arg(report);
    export
}

impl Rank {
    pub fn read(path: PathBuf) -> Rank {
        Rank {
            manifest: serde_json::from_slice(&fs::read(&path).unwrap()).unwrap(),
            path,
        }
    }

    pub fn text(&self, key: &str) -> &str {
        self.manifest[key].as_str().unwrap()
    }

    pub fn number(&self) -> u64 {
        self.manifest["rank"].as_u64().unwrap()
    }

    pub fn folder_name(&self) -> &str {
        self.path
            .parent()
            .unwrap()
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.manifest["nsys"]["arguments"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str)
            .collect()
    }

    /// nsys's scratch folder, as its node sees it.
    pub fn scratch(&self) -> &Path {
        let output = self
            .arguments()
            .into_iter()
            .find_map(|word| word.strip_prefix("--output="))
            .unwrap();
        Path::new(output).ancestors().nth(2).unwrap()
    }

    pub fn scratch_exists(&self) -> bool {
        let private = Path::new("/nodes")
            .join(self.text("node"))
            .join(self.scratch().strip_prefix("/").unwrap());
        private.exists() || self.scratch().exists()
    }

    /// The report of a rank for which all went well.
    #[track_caller]
    pub fn report(&self) -> PathBuf {
        assert_eq!(self.text("outcome"), "report", "{self:#?}");
        assert!(!self.scratch_exists(), "scratch was left: {self:#?}");
        assert!(
            !self.path.with_extension("log").exists(),
            "a log was left: {self:#?}"
        );
        let report = self.path.with_extension("nsys-rep");
        assert!(
            fs::metadata(&report).is_ok_and(|file| file.len() > 0),
            "{self:#?}"
        );
        report
    }

    /// Whether nsys can export its first report, also after trouble.
    pub fn is_readable(&self) -> bool {
        let [report, database] =
            ["nsys-rep", "trial.exported"].map(|ending| self.path.with_extension(ending));
        export(&report, &database)
            .output()
            .unwrap()
            .status
            .success()
    }

    /// Asks the report, through nsys's own export.
    #[track_caller]
    pub fn sql(&self, query: &str) -> String {
        self.sql_of(1, query)
    }

    /// The same for one of several captures.
    #[track_caller]
    pub fn sql_of(&self, number: u32, query: &str) -> String {
        let database = self.path.with_extension(format!("{number}.exported"));
        let ending = if number == 1 {
            "nsys-rep".into()
        } else {
            format!("{number}.nsys-rep")
        };
        if !database.exists() {
            stdout_of(&mut export(
                &self.report().with_extension(ending),
                &database,
            ));
        }
        stdout_of(Command::new("sqlite3").arg(database).arg(query))
    }

    #[track_caller]
    pub fn count(&self, rows: &str) -> u64 {
        self.sql(&format!("select count(*) from {rows}"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn ranges_named(&self, name: &str) -> u64 {
        self.count(&format!("NVTX_EVENTS where text = '{name}'"))
    }

    /// CPU samples of the processes whose name is like this.
    #[track_caller]
    pub fn samples_of(&self, name: &str) -> u64 {
        self.count(&format!(
            "COMPOSITE_EVENTS where globalTid >> 24 in \
             (select globalTid >> 24 from ThreadNames join StringIds on id = nameId where value like '{name}')"
        ))
    }
}
