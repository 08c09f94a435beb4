//! Follows which NVTX ranges are open on a thread, and how they nest.

use super::names::LabelId;
use super::record::{intersection, length};
use foldhash::HashMap;
use std::ops::Range;

/// Beyond these limits, a range counts as a part of the range around it.
const MAX_PATHS: usize = 100_000;
const MAX_DEPTH: u16 = 64;

/// Names a range together with all ranges around it. It is an index into [`Paths`].
pub type Path = u32;
/// The path outside all ranges.
pub const ROOT: Path = 0;

#[derive(Clone, Copy)]
pub struct Node {
    parent: Path,
    pub label: LabelId,
    /// An outermost range has depth 1.
    pub depth: u16,
}

/// The tree of all paths of one capture.
pub struct Paths {
    nodes: Vec<Node>,
    children: HashMap<(Path, LabelId), Path>,
}

impl Default for Paths {
    fn default() -> Paths {
        Paths {
            nodes: vec![Node {
                parent: ROOT,
                label: 0,
                depth: 0,
            }],
            children: HashMap::default(),
        }
    }
}

impl Paths {
    fn child(&mut self, parent: Path, label: LabelId) -> Path {
        if let Some(known) = self.children.get(&(parent, label)) {
            return *known;
        }
        // A range inside one of the same name gets the outer one's path, so no time counts twice.
        let depth = self.nodes[parent as usize].depth + 1;
        if self.nodes.len() >= MAX_PATHS
            || depth > MAX_DEPTH
            || self.outwards(parent).any(|node| node.label == label)
        {
            return parent;
        }
        let path = self.nodes.len() as Path;
        self.nodes.push(Node {
            parent,
            label,
            depth,
        });
        self.children.insert((parent, label), path);
        path
    }

    /// Lists the ranges of a path, the innermost first.
    pub fn outwards(&self, path: Path) -> impl Iterator<Item = Node> {
        let nodes = std::iter::successors(Some(self.nodes[path as usize]), |node| {
            Some(self.nodes[node.parent as usize])
        });
        nodes.take_while(|node| node.depth > 0)
    }
}

struct Open {
    label: LabelId,
    path: Path,
    end: i64,
    own_ns: i64,
    is_in_nccl: bool,
}

/// The open ranges of one thread. The innermost is the one that started last.
#[derive(Default)]
pub struct Stack {
    open: Vec<Open>,
    now: i64,
}

impl Stack {
    /// Moves on to the time `to`. It tells `closed` of each range that ends, with the time within
    /// `window` for which that range was the innermost.
    #[inline]
    pub fn advance(&mut self, to: i64, window: &Range<i64>, mut closed: impl FnMut(LabelId, i64)) {
        while let Some(top) = self.open.last_mut() {
            let until = top.end.min(to).max(self.now);
            top.own_ns += length(&intersection(&(self.now..until), window));
            self.now = until;
            if top.end > to {
                return;
            }
            closed(top.label, top.own_ns);
            self.open.pop();
        }
        self.now = to;
    }

    /// Opens a range at the time to which the stack has advanced.
    pub fn push(&mut self, paths: &mut Paths, label: LabelId, end: i64, is_nccl: bool) {
        let (path, is_in_nccl) = (
            paths.child(self.path(), label),
            is_nccl || self.is_in_nccl(),
        );
        self.open.push(Open {
            label,
            path,
            end,
            own_ns: 0,
            is_in_nccl,
        });
    }

    pub fn path(&self) -> Path {
        self.open.last().map_or(ROOT, |top| top.path)
    }

    pub fn is_in_nccl(&self) -> bool {
        self.open.last().is_some_and(|top| top.is_in_nccl)
    }

    /// Returns when the innermost range ends.
    pub fn next_end(&self) -> Option<i64> {
        self.open.last().map(|top| top.end)
    }
}
