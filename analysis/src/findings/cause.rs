//! Follows lost time to the range and the kernel in which it was lost.

use super::run::quoted;
use super::team::Member;
use crate::digest::EXPLAINING_SHARE;
use crate::digest::model::{Profile, Text};
use crate::kernel_names::shorten;
use crate::statistics::median;
use std::collections::BTreeMap;

/// A profile is compared with at most this many others, which is enough for a median.
pub(super) const MAX_PEERS: usize = 15;

/// A profile, with the member whose names it uses.
pub type Sample<'a> = (&'a Member<'a>, &'a Profile);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause {
    /// The innermost range that holds most of the lost time.
    pub range: Option<Text>,
    pub work: Work,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// One kernel or one kind of copy holds most of the lost time.
    Operation(Text),
    /// The kernels hold it together.
    Kernels,
    /// The host holds most of it, while no GPU works.
    Host,
    #[default]
    Mixed,
}

/// The times in a profile, for one iteration or collective.
#[derive(Default)]
struct Parts<'a> {
    ranges: BTreeMap<&'a Text, (f64, u16)>,
    operations: BTreeMap<&'a Text, f64>,
    compute: f64,
}

impl<'a> Parts<'a> {
    fn of((member, profile): Sample<'a>) -> Parts<'a> {
        let each = |ns: f32| f64::from(ns) / f64::from(profile.count.max(1));
        let mut parts = Parts {
            compute: each(profile.compute_ns),
            ..Parts::default()
        };
        for range in &profile.ranges {
            parts
                .ranges
                .entry(member.name(range.name))
                .or_insert((0.0, range.depth))
                .0 += each(range.total_ns);
        }
        for (name, ns) in &profile.operations {
            *parts.operations.entry(member.name(*name)).or_default() += each(*ns);
        }
        parts
    }
}

/// Explains why `own` took `lost_ns` longer for each iteration or collective than its peers.
pub fn find<'a>(
    own: Sample<'a>,
    peers: impl ExactSizeIterator<Item = Sample<'a>>,
    lost_ns: f64,
) -> Cause {
    let step = peers.len().div_ceil(MAX_PEERS).max(1);
    let (own, peers) = (
        Parts::of(own),
        Vec::from_iter(peers.step_by(step).map(Parts::of)),
    );
    let excess = |ns: f64, of_peer: &dyn Fn(&Parts) -> Option<f64>| {
        ns - median(peers.iter().map(|peer| of_peer(peer).unwrap_or(0.0))).unwrap_or(0.0)
    };
    let enough = lost_ns * EXPLAINING_SHARE;
    let ranges = own.ranges.iter().map(|(name, (ns, depth))| {
        (
            *name,
            *depth,
            excess(*ns, &|peer| Some(peer.ranges.get(name)?.0)),
        )
    });
    let range = ranges
        .filter(|(.., excess)| *excess >= enough)
        .max_by(|a, b| a.1.cmp(&b.1).then(a.2.total_cmp(&b.2)));
    let operations = own.operations.iter().map(|(name, ns)| {
        (
            *name,
            excess(*ns, &|peer| peer.operations.get(name).copied()),
        )
    });
    let operation = operations
        .filter(|(_, excess)| *excess >= enough)
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let in_kernels = excess(own.compute, &|peer| Some(peer.compute));
    let work = match operation {
        Some((name, _)) => Work::Operation(name.clone()),
        None if in_kernels >= enough => Work::Kernels,
        None if in_kernels <= lost_ns - enough => Work::Host,
        None => Work::Mixed,
    };
    Cause {
        range: range.map(|(name, ..)| name.clone()),
        work,
    }
}

impl Cause {
    /// Returns words such as ` in the kernel `gemm` of `forward``, or none if nothing is known.
    pub fn place(&self, has_gpus: bool) -> String {
        let range = self.range.as_deref().map(quoted);
        let what = match &self.work {
            Work::Operation(name) if name.starts_with('[') => quoted(name),
            Work::Operation(name) => format!("the kernel {}", quoted(&shorten(&[name])[0])),
            Work::Kernels => "the kernels".into(),
            Work::Host if has_gpus => {
                return format!(
                    "{} on the host",
                    range.map_or(String::new(), |range| format!(" in {range}"))
                );
            }
            Work::Host | Work::Mixed => {
                return range.map_or(String::new(), |range| format!(" in {range}"));
            }
        };
        format!(
            " in {what}{}",
            range.map_or(String::new(), |range| format!(" of {range}"))
        )
    }

    /// Returns the next step for a worker that has lost time in this way.
    pub fn next_step(&self) -> &'static str {
        match (&self.work, &self.range) {
            (Work::Operation(_) | Work::Kernels, _) => {
                "Compare its input sizes with theirs. If they are equal, check its GPU's clocks \
                 and links."
            }
            (_, Some(_)) => {
                "Compare its share of that work with theirs. CPU samples, or --nsys-python, show \
                 what runs there."
            }
            (_, None) => {
                "No single range or kernel holds that time. NVTX ranges around the program's \
                 phases would place it."
            }
        }
    }
}
