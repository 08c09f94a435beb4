//! Finds modules that use each other in a circle, so that none can be understood before the others.

use crate::modules::{Crate, Segments};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

/// Reports circles in the crate at `root`, until each module that is on one has been named.
pub fn check(root: &Path) -> Result<Vec<String>> {
    let uses = Crate::read(root)?.uses();
    let (mut problems, mut named) = (Vec::new(), BTreeSet::new());
    for module in uses.keys() {
        if !named.contains(module)
            && let Some(circle) = shortest_circle(&uses, module)
        {
            let names: Vec<String> = circle.iter().map(|module| name_of(module)).collect();
            problems.push(format!(
                "{}: import circle: {}",
                root.display(),
                names.join(" -> ")
            ));
            named.extend(circle);
        }
    }
    Ok(problems)
}

fn name_of(module: &[String]) -> String {
    if module.is_empty() {
        "crate".into()
    } else {
        module.join("::")
    }
}

/// Searches breadth first for a way from `start` back to itself.
fn shortest_circle<'a>(
    uses: &'a BTreeMap<Segments, BTreeSet<Segments>>,
    start: &'a Segments,
) -> Option<Vec<&'a Segments>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in &uses[*way.last()?] {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn circles(source: &str) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("lib.rs");
        std::fs::write(&root, source).unwrap();
        let circle = |problem: &String| problem.rsplit(": ").next().unwrap().to_owned();
        check(&root).unwrap().iter().map(circle).collect()
    }

    #[test]
    fn a_circle_is_found_however_its_paths_are_written() {
        let ways_back = [
            "use crate::a::A;",
            "use super::{a::{A as Other}};",
            "use crate::a::*;",
            "use crate::a::{self}; fn f() { a::g() }",
            "use crate::a; struct B(Vec<a::A>);",
            "fn f() { super::a::g() }",
            "fn f() { println!(\"{}\", (crate::a::g())) }",
            "use crate::Exported;",
            "use crate::a as other; fn f() { other::g() }",
        ];
        for back in ways_back {
            let source = format!(
                "pub use a::A as Exported; mod a {{ use crate::b::B; }} mod b {{ {back} }}"
            );
            assert_eq!(circles(&source), ["a -> b -> a"], "{back}");
        }
    }

    #[test]
    fn a_long_circle_is_reported_once() {
        let source = "mod a { use crate::b::c::C; } mod b { mod c { use crate::d::D; } } mod d { use \
             crate::a::A; }";
        assert_eq!(circles(source), ["a -> b::c -> d -> a"]);
    }

    #[test]
    fn a_parent_may_re_export_a_child_that_uses_it_but_not_call_it() {
        let family = "struct Shared; pub use run::run; mod run { use super::Shared; }";
        assert_eq!(circles(family), [""; 0]);
        assert_eq!(
            circles(&format!("{family} fn f() {{ run() }}")),
            ["crate -> run -> crate"]
        );
    }

    #[test]
    fn tests_visibility_and_other_crates_make_no_circle() {
        let source = "use anyhow::anyhow; fn f() { a::g(anyhow!()) } mod a { pub(super) fn g() {} \
             #[cfg(test)] mod tests { use crate::f; } #[cfg(test)] use crate::f; }";
        assert_eq!(circles(source), [""; 0]);
    }
}
