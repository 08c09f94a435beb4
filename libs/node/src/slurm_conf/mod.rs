//! Reads Slurm's configuration from its files, which works even while slurmctld is down.

pub mod files;
pub mod glob;

use slurm_nsys_policy::file::NodePattern;
use std::path::{Path, PathBuf};

/// The usual places of slurm.conf. The last is where slurmd and sackd link their cached copy on a
/// configless cluster.
const USUAL: [&str; 4] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];

/// The keys and values of a configuration, in the order of its files. The keys are in lower case.
#[derive(Clone, Debug, Default)]
pub struct Settings(Vec<(String, String)>);

#[derive(Clone, Debug, Default)]
pub struct Conf {
    pub path: PathBuf,
    pub slurm: Settings,
    pub cgroup: Settings,
}

/// Reads the named file, or else looks for one. A Slurm that was built with its own prefix keeps
/// the file under that prefix, which the path of `squeue` gives away.
pub fn find(named: Option<PathBuf>, squeue: Option<&Path>) -> Result<Conf, String> {
    let in_prefix = squeue.and_then(|squeue| {
        Some(
            squeue
                .canonicalize()
                .ok()?
                .ancestors()
                .nth(2)?
                .join("etc/slurm.conf"),
        )
    });
    let path = named.or_else(|| {
        in_prefix
            .into_iter()
            .chain(USUAL.map(PathBuf::from))
            .find(|path| path.exists())
    });
    let path = path.ok_or("slurm.conf was not found")?;
    let slurm = Settings::read(&path)
        .map_err(|error| format!("{} cannot be read: {error}", path.display()))?;
    Ok(Conf {
        slurm,
        cgroup: Settings::read(&path.with_file_name("cgroup.conf")).unwrap_or_default(),
        path,
    })
}

impl Settings {
    fn read(path: &Path) -> std::io::Result<Settings> {
        let mut settings = Settings::default();
        settings.add(&files::read(path)?, path, &mut (0..files::MAX_INCLUDES));
        Ok(settings)
    }

    fn add(&mut self, text: &str, path: &Path, budget: &mut std::ops::Range<usize>) {
        let lines: Vec<&str> = text
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default().trim())
            .collect();
        for line in lines.join("\n").replace("\\\n", " ").lines() {
            match line.split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    let name = name.trim().replace(
                        "%c",
                        &self.get("ClusterName").unwrap_or_default().to_lowercase(),
                    );
                    for file in glob::expand(&path.with_file_name("").join(name)) {
                        if let Some(text) = budget.next().and_then(|_| files::read(&file).ok()) {
                            self.add(&text, &file, budget);
                        }
                    }
                }
                _ => {
                    // Slurm allows blanks around the =.
                    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
                    let pairs = line
                        .split_whitespace()
                        .filter_map(|pair| pair.split_once('='));
                    self.0.extend(
                        pairs.map(|(key, value)| {
                            (key.to_lowercase(), value.trim_matches('"').into())
                        }),
                    );
                }
            }
        }
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(own, _)| own.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.as_str())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            ["yes", "true", "up", "1"]
                .iter()
                .any(|on| value.eq_ignore_ascii_case(on))
        })
    }

    /// Reads a text that includes no files.
    pub fn of(text: &str) -> Settings {
        let mut settings = Settings::default();
        settings.add(text, "/".as_ref(), &mut (0..0));
        settings
    }
}

impl Conf {
    /// Tells whether the host is a node in some partition. A configless login node is often listed
    /// as a node, but in no partition. In doubt, the answer is yes.
    pub fn sends_jobs_to(&self, host: &str) -> bool {
        let names_host = |key| {
            let mut patterns = self
                .slurm
                .all(key)
                .filter_map(|list| NodePattern::try_from(list.to_owned()).ok());
            patterns.any(|nodes| {
                nodes.matches(host) || nodes.matches(host.split('.').next().unwrap_or_default())
            })
        };
        let is_in_a_partition = names_host("Nodes")
            || self
                .slurm
                .all("Nodes")
                .any(|list| list.eq_ignore_ascii_case("ALL"))
            || self.slurm.get("NodeSet").is_some();
        names_host("NodeHostname") || (names_host("NodeName") && is_in_a_partition)
    }

    /// Returns the seconds from SIGTERM to SIGKILL, of which Slurm gives at least 5.
    pub fn kill_wait(&self) -> u64 {
        let seconds = self
            .slurm
            .get("KillWait")
            .and_then(|text| text.parse().ok());
        seconds.unwrap_or(30).max(5)
    }

    pub fn plugstack(&self) -> PathBuf {
        self.path.with_file_name("").join(
            self.slurm
                .get("PlugStackConfig")
                .unwrap_or("plugstack.conf"),
        )
    }

    pub fn tracking(&self) -> &str {
        let kind = self.slurm.get("ProctrackType").unwrap_or("cgroup");
        kind.strip_prefix("proctrack/").unwrap_or(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_of_no_partition_runs_no_jobs() {
        for (nodes, expected) in [("a,n[1-2]", [true, false]), ("ALL", [true, true])] {
            let slurm = Settings::of(&format!(
                "NodeName=n[1-2],login\nPartitionName=p Nodes={nodes}"
            ));
            let conf = Conf {
                slurm,
                ..Conf::default()
            };
            assert_eq!(
                ["n2", "login"].map(|host| conf.sends_jobs_to(host)),
                expected
            );
        }
    }

    #[test]
    fn includes_comments_continuations_and_crlf_are_read_as_slurm_does() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        write(
            "slurm.conf",
            "ClusterName=A\r\nKillWait=1\r\n#ProctrackType=proctrack/pgid\r\ninclude %c.conf # \
             more\r\n",
        );
        write(
            "a.conf",
            "killwait = 2\nNodeName=x CPUs=2 \\\n NodeHostname=gpu[01-04]\nInclude a.conf\n",
        );
        let conf = find(Some(directory.path().join("slurm.conf")), None).unwrap();
        assert_eq!(
            (conf.slurm.get("KillWait"), conf.tracking()),
            (Some("2"), "cgroup")
        );
        assert_eq!(
            ["gpu03.example", "gpu05"].map(|host| conf.sends_jobs_to(host)),
            [true, false]
        );
        assert_eq!(conf.plugstack(), directory.path().join("plugstack.conf"));
    }
}
