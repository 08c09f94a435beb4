use super::*;
use std::cell::Cell;

struct Site {
    job: Result<JobFacts, String>,
    queries: Cell<u32>,
}

impl Facts for Site {
    fn job(&self) -> Result<JobFacts, String> {
        self.queries.set(self.queries.get() + 1);
        self.job.clone()
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        [("ann", 1), ("bob", 2), ("nobody", u32::MAX)]
            .iter()
            .find(|user| user.0 == name)
            .map(|user| user.1)
    }

    fn gid_of(&self, name: &str) -> Option<u32> {
        [("root", 0), ("profilers", 10)]
            .iter()
            .find(|group| group.0 == name)
            .map(|group| group.1)
    }
}

const ALL: Resources = Resources {
    persistence: true,
    dcgm: true,
    counters: false,
    perf: Some(ParanoidLevel(0)),
    job_perf: Some(ParanoidLevel(0)),
};

fn site(exclusive: bool) -> Site {
    Site {
        job: Ok(JobFacts {
            account: "phys".into(),
            partition: "gpu".into(),
            exclusive,
        }),
        queries: Cell::new(0),
    }
}

/// Decides for the user ann, who is in the group profilers, on the host gpu03.
fn decision(rules: &[&str], site: &Site, wanted: Resources) -> Decision {
    let text: String = rules
        .iter()
        .map(|rule| format!("[[rule]]\n{}\n", rule.replace("; ", "\n")))
        .collect();
    let subject = Subject {
        uid: 1,
        gids: vec![10],
        host: "gpu03.site".into(),
    };
    decide(
        &Policy::parse(&format!("version = 1\n{text}")).unwrap(),
        &subject,
        site,
        wanted,
    )
}

#[test]
fn the_first_rule_whose_selectors_all_match_decides() {
    let all = "users = ['bob', 'ann']; groups = ['10']; nodes = ['gpu[01-04]']; accounts = ['PHYS']; \
         partitions = ['gpu']";
    let misses = [
        "users = []",
        "groups = ['root']",
        "nodes = ['cpu*']",
        "accounts = ['x']",
        "users = ['1']; partitions = ['x']",
    ];
    for miss in misses {
        assert_eq!(
            decision(&[miss, all, ""], &site(true), ALL).selected,
            Selected::Rule(1),
            "{miss}"
        );
        assert_eq!(
            decision(&[miss], &site(true), ALL).selected,
            Selected::NoRule
        );
    }
}

#[test]
fn no_default_grants_anything() {
    for rules in [
        &[][..],
        &[""],
        &[
            "allow = false; persistenced = true; dcgm_pause = 'always'; perf_node_level = 0; \
             perf_job_level = 1",
        ],
    ] {
        let decision = decision(rules, &site(true), ALL);
        assert_eq!(decision.grant, Grant::default());
        assert!(
            decision.no_persistence.is_some()
                && decision.no_dcgm.is_some()
                && decision.no_perf.is_some()
        );
    }
}

#[test]
fn an_unresolvable_selector_grants_nothing_and_stops_the_search() {
    let no_slurm = Site {
        job: Err("timeout".into()),
        ..site(true)
    };
    for rule in [
        "users = ['ann', 'gone']",
        "groups = ['gone']",
        "users = ['nobody']",
        "users = ['4294967295']",
        "accounts = ['a']",
    ] {
        let decision = decision(&[rule, "persistenced = true"], &no_slurm, ALL);
        assert!(
            matches!(decision.selected, Selected::Unresolved { rule: 0, .. }),
            "{rule}"
        );
        assert_eq!((decision.grant, decision.denied), (Grant::default(), false));
    }
    assert_eq!(
        decision(&["users = ['gone']; groups = ['root']", ""], &no_slurm, ALL).selected,
        Selected::Rule(1)
    );
}

#[test]
fn some_grants_need_the_whole_node() {
    let rule = "dcgm_pause = 'exclusive'; perf_node_level = 1";
    let shared = decision(&[rule], &site(false), ALL);
    assert_eq!(shared.grant, Grant::default());
    assert!(
        shared.no_dcgm.unwrap().contains("--exclusive")
            && shared.no_perf.unwrap().contains("--exclusive")
    );
    let whole = decision(&[rule], &site(true), ALL);
    assert_eq!(
        whole.grant.resources().names(),
        ["dcgm", "perf_node_level:1"]
    );
    assert!(whole.no_perf.unwrap().ends_with("only to 1"));
}

#[test]
fn nothing_is_granted_or_asked_of_slurm_beyond_the_need() {
    let site = site(true);
    let rules = [
        "users = ['bob']; accounts = ['a']",
        "persistenced = true; dcgm_pause = 'exclusive'; perf_node_level = 0",
    ];
    assert_eq!(
        (
            decision(&rules, &site, Resources::default()).grant,
            site.queries.get()
        ),
        (Grant::default(), 0)
    );
    let wanted = Resources {
        perf: Some(ParanoidLevel(2)),
        ..Resources::default()
    };
    assert_eq!(decision(&rules, &site, wanted).grant.resources(), wanted);
}

#[test]
fn the_nodes_level_is_lowered_only_for_what_job_scope_cannot_give() {
    let cases = [
        // Each case starts with the rule's two levels, the level wanted, and whether the job is
        // exclusive.
        ((1, 0), 2, true, "perf_job_level:2", 0, None),
        ((1, 0), 1, true, "perf_job_level:1", 0, None),
        ((1, 0), 0, true, "perf_node_level:0", 1, None),
        ((1, 0), 0, false, "perf_job_level:1", 1, Some("--exclusive")),
        ((2, 1), 0, true, "perf_node_level:1", 1, Some("only to 1")),
        ((2, 2), 1, true, "perf_job_level:2", 0, Some("only to 2")),
    ];
    for ((job, node), wanted, exclusive, granted, queries, reason) in cases {
        let (site, level) = (site(exclusive), Some(ParanoidLevel(wanted)));
        let wanted = Resources {
            perf: level,
            job_perf: level,
            ..Resources::default()
        };
        let decision = decision(
            &[&format!("perf_job_level = {job}; perf_node_level = {node}")],
            &site,
            wanted,
        );
        assert_eq!(
            (
                decision.grant.resources().names().concat().as_str(),
                site.queries.get()
            ),
            (granted, queries)
        );
        assert_eq!(decision.no_perf.is_some(), reason.is_some(), "{decision:?}");
        assert!(
            decision
                .no_perf
                .unwrap_or_default()
                .ends_with(reason.unwrap_or_default())
        );
    }
}

#[test]
fn only_what_needs_the_whole_node_rests_on_exclusivity() {
    let wanted = Resources {
        counters: true,
        ..ALL
    };
    for (rule, rests) in [
        (
            "dcgm_pause = 'always'; gpu_counters = 'always'; persistenced = true; perf_job_level = 1",
            false,
        ),
        ("dcgm_pause = 'exclusive'; persistenced = true", true),
        ("gpu_counters = 'exclusive'; persistenced = true", true),
        ("perf_node_level = 2; persistenced = true", true),
    ] {
        let mut grant = decision(&[rule], &site(true), wanted).grant;
        assert_eq!(grant.rests_on_exclusivity(), rests, "{rule}");
        grant.keep_only(Resources {
            persistence: true,
            ..Resources::default()
        });
        assert!(!grant.rests_on_exclusivity(), "{rule}");
    }
}
