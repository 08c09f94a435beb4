//! Turns a seed into steps.

use fastrand::Rng;
use std::fmt;
use std::time::Duration;

/// So many steps hold each kind of blow once.
pub const ROUND: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    CancelJob,
    CancelStep,
    DoubleCtrlC,
    TermSrun,
    KillSrun,
    KillProgram,
    KillNsys,
    KillAgent,
    KillRunner,
}

const BLOWS: [Blow; 9] = {
    use Blow::*;
    [
        CancelJob,
        CancelStep,
        DoubleCtrlC,
        TermSrun,
        KillSrun,
        KillProgram,
        KillNsys,
        KillAgent,
        KillRunner,
    ]
};

/// What the delay of a disturbance counts from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// srun has started.
    Submitted,
    /// The first manifest exists, so nsys is about to start.
    Starting,
    /// All ranks run their program.
    Running,
    /// The program has been told to finish, so the report is about to be written.
    Ending,
}

#[derive(Clone, Copy, Debug)]
pub struct Disturbance {
    pub blow: Blow,
    pub moment: Moment,
    pub delay: Duration,
    /// The victim of a blow that hits one process.
    pub rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    All,
    FirstSecond,
    AfterASecond,
    Range,
    Manual,
    Never,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Selection {
    All,
    FirstPerNode,
    Only(u32),
}

/// An option or a variable with a bad value, and what the user must be told.
#[derive(Clone, Copy)]
pub struct Mistake {
    text: &'static str,
    pub message: &'static str,
    /// By srun. Otherwise the program runs unprofiled.
    pub is_refused: bool,
    /// Whether it gets as far as a runner.
    pub has_manifest: bool,
}

const fn refused(text: &'static str, message: &'static str) -> Mistake {
    Mistake {
        text,
        message,
        is_refused: true,
        has_manifest: false,
    }
}

const REFUSED: [Mistake; 6] = [
    refused("--nsys=cdua", "Did you mean 'cuda'?"),
    refused("--nsys-ranks=7-4", "Write 4-7."),
    refused("--nsys-capture=time:5-2", "is empty"),
    refused("--nsys-args='-o x'", "Use --nsys-output."),
    refused("--nsys-max-size=lots", "is not a size"),
    refused(
        "--nsys-capture=manual --nsys-args='-c cudaProfilerApi'",
        "contradicts",
    ),
];

const MET_ON_THE_NODE: [Mistake; 2] = [
    Mistake {
        text: "--nsys-use=/no/nsys",
        message: "not an executable",
        is_refused: false,
        has_manifest: true,
    },
    Mistake {
        text: "--nsys-output=/etc/out",
        message: "cannot write reports",
        is_refused: false,
        has_manifest: false,
    },
];

#[derive(Clone, Copy)]
enum Kind {
    Calm,
    /// The one way to the node's perf level.
    WholeNode,
    /// The one way to a pause of DCGM on a shared node.
    Metrics,
    Mistaken(&'static [Mistake]),
    Disturbed(Blow),
}

pub struct Plan {
    pub number: usize,
    pub user: &'static str,
    pub tasks: u32,
    pub selection: Selection,
    pub window: Window,
    pub converts_later: bool,
    pub mistake: Option<Mistake>,
    pub disturbance: Option<Disturbance>,
    /// How long the program works once its window is open.
    pub work: Duration,
    pub status: i32,
    options: Vec<String>,
}

/// A shorter run is the start of a longer one.
pub fn draw(seed: u64, steps: usize) -> Vec<Plan> {
    let mut random = Rng::with_seed(seed);
    let mut kinds = vec![
        Kind::WholeNode,
        Kind::Metrics,
        Kind::Mistaken(&REFUSED),
        Kind::Mistaken(&MET_ON_THE_NODE),
    ];
    kinds.extend(BLOWS.map(Kind::Disturbed));
    kinds.resize(ROUND, Kind::Calm);
    let step = |number| {
        if number % ROUND == 0 {
            random.shuffle(&mut kinds);
        }
        Plan::draw(number, kinds[number % ROUND], &mut random.fork())
    };
    (0..steps).map(step).collect()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Plan {
    fn draw(number: usize, kind: Kind, random: &mut Rng) -> Plan {
        use Window::*;
        let tasks = pick(random, &[1, 1, 1, 2, 2, 3, 4]);
        let rank = random.u32(..tasks);
        let selection = pick(
            random,
            &[
                Selection::All,
                Selection::All,
                Selection::FirstPerNode,
                Selection::Only(rank),
            ],
        );
        let window = pick(
            random,
            &[
                All,
                All,
                All,
                All,
                FirstSecond,
                AfterASecond,
                Range,
                Manual,
                Never,
            ],
        );
        let (mut user, mut sample) = (
            pick(random, &["user1", "user2"]),
            pick(random, &["none", "user", "user", "kernel", "system"]),
        );
        let (mut is_exclusive, mut metrics) = (
            random.u32(..25) == 0,
            pick(random, &[None, None, Some(""), Some("=100")]),
        );
        let (mut mistake, mut disturbance) = (None, None);
        match kind {
            Kind::Calm => {}
            Kind::WholeNode => (user, sample, is_exclusive) = ("user2", "user", true),
            Kind::Metrics => (user, metrics) = ("user1", Some("")),
            Kind::Mistaken(mistakes) => mistake = Some(pick(random, mistakes)),
            Kind::Disturbed(blow) => {
                let moment = pick(
                    random,
                    &[
                        Moment::Submitted,
                        Moment::Starting,
                        Moment::Running,
                        Moment::Ending,
                    ],
                );
                // The narrowest races lie just after each moment.
                let longest = pick(random, &[30, 500, 4000]);
                let delay = Duration::from_millis(random.u64(..longest));
                let rank = if selection == Selection::FirstPerNode {
                    0
                } else {
                    rank
                };
                disturbance = Some(Disturbance {
                    blow,
                    moment,
                    delay,
                    rank,
                });
            }
        }

        let nodes = if is_exclusive {
            1
        } else {
            random.u32(1..=tasks.min(2))
        };
        let trace = pick(
            random,
            &["", "=nvtx", "=osrt", "=cuda,osrt", "=cublas,nvtx"],
        );
        let mut options = vec![format!(
            "-N{nodes} -n{tasks} --nsys{trace} --nsys-sample={sample}"
        )];
        options.extend(is_exclusive.then(|| "--exclusive".into()));
        options.extend(metrics.map(|rate| format!("--nsys-gpu-metrics{rate}")));
        options.extend((random.u32(..4) == 0).then(|| "--nsys-output=out/%u-%j".into()));
        options.extend(
            selection
                .value()
                .map(|value| format!("--nsys-ranks={value}")),
        );
        options.extend(
            window
                .value()
                .map(|value| format!("--nsys-capture={value}")),
        );
        let converts_later = random.u32(..3) == 0;
        options.extend(converts_later.then(|| "--nsys-convert=later".into()));
        // Neither a size that is not reached nor a flag that nsys rejects may cost anything.
        let harmless = [
            None,
            None,
            Some("--nsys-max-size=1G"),
            Some("--nsys-args=--no-such-flag=1"),
            Some("--wait=300"),
        ];
        options.extend(pick(random, &harmless).map(String::from));
        options.extend(mistake.map(|mistake| mistake.text.into()));
        let (work, status) = (
            Duration::from_millis(random.u64(..2000)),
            pick(random, &[0, 0, 3, 42]),
        );
        Plan {
            number,
            user,
            tasks,
            selection,
            window,
            converts_later,
            mistake,
            disturbance,
            work,
            status,
            options,
        }
    }

    pub fn job_name(&self) -> String {
        format!("soak-{}", self.number)
    }

    pub fn srun(&self) -> String {
        format!(
            "srun -J {} {} ./soak {}",
            self.job_name(),
            self.options.join(" "),
            self.status
        )
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}$ {}", self.user, self.srun())?;
        self.disturbance.iter().try_for_each(
            |Disturbance {
                 blow,
                 moment,
                 delay,
                 rank,
             }| { write!(f, " # {blow:?} (rank {rank}) {delay:?} after {moment:?}") },
        )
    }
}

impl Selection {
    fn value(self) -> Option<String> {
        match self {
            Selection::All => None,
            Selection::FirstPerNode => Some("first-per-node".into()),
            Selection::Only(rank) => Some(rank.to_string()),
        }
    }
}

impl Window {
    fn value(self) -> Option<&'static str> {
        match self {
            Window::All => None,
            Window::FirstSecond => Some("time:0-1"),
            Window::AfterASecond => Some("time:1-"),
            Window::Range => Some("nvtx:window"),
            Window::Manual => Some("manual"),
            Window::Never => Some("time:1h-"),
        }
    }
}

impl Blow {
    /// The others hit one process of one rank.
    pub fn ends_the_step(self) -> bool {
        !matches!(
            self,
            Blow::KillProgram | Blow::KillNsys | Blow::KillAgent | Blow::KillRunner
        )
    }
}
