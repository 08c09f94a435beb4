//! The JSON of `slurm-nsys selftest`.

use super::Output;
use serde_json::Value;

pub struct Selftest {
    pub json: Value,
}

impl Selftest {
    #[track_caller]
    pub fn of(output: Output) -> Selftest {
        Selftest {
            json: serde_json::from_str(&output.stdout)
                .unwrap_or_else(|error| panic!("{error}{output}")),
        }
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.json["checks"].as_array().unwrap().iter()
    }

    pub fn ids(&self) -> Vec<&str> {
        self.checks()
            .filter_map(|check| check["id"].as_str())
            .collect()
    }

    /// The ids of the checks that have this result.
    pub fn with(&self, result: &str) -> Vec<&str> {
        self.checks()
            .filter(|check| check["result"] == result)
            .filter_map(|check| check["id"].as_str())
            .collect()
    }

    /// The check has this result, and the text in its detail.
    #[track_caller]
    pub fn has(&self, id: &str, result: &str, text: &str) -> &Selftest {
        let check = self.checks().find(|check| check["id"] == id).unwrap();
        let is_so = check["result"] == result && check["detail"].as_str().unwrap().contains(text);
        assert!(is_so, "{id} is not {result} with {text:?}: {:#}", self.json);
        self
    }
}
