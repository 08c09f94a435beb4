//! Decides the nsys command line from the request and from what the node allows.

use super::help::Help;
use super::python;
use slurm_nsys_job::manifest::Granted;
use slurm_nsys_job::notice::{Code, Notice};
use slurm_nsys_job::request::{Capture, MAX_RANGES, Request};
use slurm_nsys_protocol::api::{Api, Trace};
use slurm_nsys_protocol::duration::Seconds;
use slurm_nsys_protocol::gpu;
use slurm_nsys_protocol::sample::{ParanoidLevel, Sample};

/// This `--delay` is longer than any job runs. It serves an nsys that lacks `--start-later`.
const NEVER: &str = "100000000";

/// Says why nsys cannot use a perf broker that was granted. Both parts are clauses of a longer
/// sentence.
pub struct BrokerObstacle {
    pub why: String,
    pub fix: &'static str,
}

/// What the node allows this task.
pub struct Node {
    pub name: String,
    pub has_gpu_driver: bool,
    /// This is `None` if the kernel has no perf events.
    pub paranoid: Option<ParanoidLevel>,
    /// Why the helper did not lower the level any further.
    pub no_perf: Option<String>,
    /// The level that nsys gets through the broker, or why it cannot use one that was granted.
    pub job_perf: Option<Result<ParanoidLevel, BrokerObstacle>>,
    pub is_root: bool,
}

impl Node {
    pub fn probe(
        name: &str,
        no_perf: Option<String>,
        job_perf: Option<Result<ParanoidLevel, BrokerObstacle>>,
    ) -> Node {
        Node {
            name: name.into(),
            no_perf,
            job_perf,
            has_gpu_driver: gpu::has_driver(),
            paranoid: ParanoidLevel::read(),
            is_root: nix::unistd::geteuid().is_root()
                && !slurm_nsys_job::namespace::is_in_user_namespace(),
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    /// The flags of `nsys profile`, all but those that name its session and its output.
    pub flags: Vec<String>,
    pub granted: Granted,
    /// Parts of the request that cannot be met, each with its fix.
    pub unmet: Vec<Notice>,
    pub records_environment: bool,
}

/// Plans as much of the request as the install and the node allow. `linked_mpi` is called only if
/// MPI is traced.
pub fn decide(
    request: &Request,
    default_trace: &Trace,
    help: &Help,
    version: &str,
    node: &Node,
    linked_mpi: impl FnOnce() -> Option<&'static str>,
) -> Plan {
    let mut unmet = Vec::new();
    let mut apis = request
        .trace
        .as_ref()
        .unwrap_or(default_trace)
        .apis()
        .to_vec();
    if request.capture == Capture::CudaApi && !apis.contains(&Api::CUDA) {
        apis.insert(0, Api::CUDA);
    }
    let is_default = request.trace.is_none() && request.capture != Capture::CudaApi;
    let trace = trace(&apis, is_default, help, node, &mut unmet);
    let sample = sample(request.sample, help, node, &mut unmet);
    if request.gpu_metrics.is_some() && !node.has_gpu_driver {
        let cause = format!(
            "no GPU metrics on {}: it has no NVIDIA GPU driver.",
            node.name
        );
        unmet.push(Notice::new(Code::NoGpuMetrics, cause, "Run on a GPU node."));
    }

    let python = match request.python {
        true => python::flags(help, version, &node.name, &mut unmet),
        false => Vec::new(),
    };

    // The user's flags go first: one that lacks its value must not swallow the program.
    let mut flags = request.extra.words();
    let mut add = |flag: &str, value: &str| {
        let wanted = help.has(flag) && !request.extra.has(flag);
        flags.extend(wanted.then(|| format!("{flag}={value}")));
        wanted
    };
    add("--trace", &trace.join(","));
    add(
        "--sample",
        match sample {
            Sample::None => "none",
            Sample::System => "system-wide",
            _ => help.value("--sample", "process-tree").unwrap_or("cpu"),
        },
    );
    if sample == Sample::None {
        add("--cpuctxsw", "none");
    }
    if let Some(family) = trace
        .iter()
        .any(|api| api == Api::MPI.name())
        .then(linked_mpi)
        .flatten()
    {
        add("--mpi-impl", family);
    }
    for (flag, value) in python {
        add(flag, value);
    }
    match &request.capture {
        Capture::Time {
            from: Seconds(from @ 1..),
            ..
        } => _ = add("--delay", &from.to_string()),
        Capture::All | Capture::Never | Capture::Time { .. } => {}
        Capture::Manual => _ = add("--start-later", "true") || add("--delay", NEVER),
        Capture::CudaApi => _ = add("--capture-range", "cudaProfilerApi"),
        Capture::Nvtx(name) => {
            add("--capture-range", "nvtx");
            let names_a_domain = name.replace("\\@", "").contains('@');
            add(
                "--nvtx-capture",
                &format!("{name}{}", if names_a_domain { "" } else { "@*" }),
            );
        }
    }
    if request.capture.is_by_range() {
        add("--capture-range-end", &format!("repeat:{MAX_RANGES}"));
    }
    let records_environment = !add("--discard-environment", "true");
    add("--kill", "none");
    add("--wait", "primary");
    Plan {
        flags,
        granted: Granted {
            trace,
            sample,
            gpu_metrics: Vec::new(),
            leases: Vec::new(),
        },
        unmet,
        records_environment,
    }
}

fn trace(
    wanted: &[Api],
    is_default: bool,
    help: &Help,
    node: &Node,
    unmet: &mut Vec<Notice>,
) -> Vec<String> {
    let (mut kept, mut no_driver, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for api in wanted {
        match help.value("--trace", api.name()) {
            // nsys 2022.4 hangs if it is asked for CUDA without a driver.
            _ if api.needs_gpu_driver() && !node.has_gpu_driver => no_driver.push(api.name()),
            Some(spelling) => kept.push(spelling.to_owned()),
            None => unknown.push(api.name()),
        }
    }
    let not_traced = |apis: &[&str], why: &str, fix: String| {
        Notice::new(
            Code::ApiNotTraced,
            format!("not tracing {} on {}: {why}.", apis.join(","), node.name),
            fix,
        )
    };
    if !no_driver.is_empty() {
        let fix = format!("Run on a GPU node, or pass --nsys={}.", kept.join(","));
        let code = if is_default {
            Code::DefaultApiNotTraced
        } else {
            Code::ApiNotTraced
        };
        unmet.push(Notice {
            code,
            ..not_traced(&no_driver, "it has no NVIDIA GPU driver", fix)
        });
    }
    if !unknown.is_empty() {
        unmet.push(not_traced(
            &unknown,
            "this nsys cannot",
            "Choose another with --nsys-use.".into(),
        ));
    }
    kept
}

/// Returns the widest sampling that this install has.
pub fn widest_sample(help: &Help) -> Sample {
    if help.value("--sample", "system-wide").is_some() {
        Sample::System
    } else {
        Sample::Kernel
    }
}

fn sample(wanted: Sample, help: &Help, node: &Node, unmet: &mut Vec<Notice>) -> Sample {
    let (best, shortfall) = sampling(wanted, widest_sample(help), node);
    unmet.extend(
        shortfall.map(|shortfall| match (node.paranoid, &node.job_perf) {
            (Some(level), Some(Err(obstacle))) => {
                let (lost, instead) = fallback(wanted, best, node);
                let cause = format!(
                    "{lost}: perf_event_paranoid is {level}, and {}.",
                    obstacle.why
                );
                Notice::new(
                    Code::SamplingReduced,
                    cause,
                    format!("{}, {instead}", obstacle.fix),
                )
            }
            _ => shortfall,
        }),
    );
    best
}

/// Returns one clause on what is lost, and one on the way to ask for no more than `best`.
fn fallback(wanted: Sample, best: Sample, node: &Node) -> (String, String) {
    let lost = match best {
        Sample::None => "no CPU samples".into(),
        _ => format!("sampling {} instead of {}", best.name(), wanted.name()),
    };
    (
        format!("{lost} on {}", node.name),
        format!("or pass --nsys-sample={}.", best.name()),
    )
}

/// Returns the best sampling that the node allows and nsys is `able` to do, and why that is less
/// than `wanted`.
pub fn sampling(wanted: Sample, able: Sample, node: &Node) -> (Sample, Option<Notice>) {
    let allowed = match node.paranoid {
        Some(_) if node.is_root => Sample::System,
        Some(level) => node
            .job_perf
            .iter()
            .flatten()
            .fold(level, |level, in_job| level.min(*in_job))
            .allows(),
        None => Sample::None,
    };
    let best = wanted.min(allowed).min(able);
    let shortfall = (best < wanted).then(|| {
        let (cause, fix) = match (node.paranoid, wanted.needs()) {
            (Some(level), Some(needed)) if allowed < wanted => {
                let reason = node
                    .no_perf
                    .as_deref()
                    .unwrap_or("the policy does not let you lower it");
                let fix = format!(
                    "Ask your operators about {} = {needed}",
                    needed.policy_key()
                );
                (format!("perf_event_paranoid is {level}, and {reason}"), fix)
            }
            (Some(_), _) => (
                "this nsys cannot sample the whole system".into(),
                "Choose another with --nsys-use".into(),
            ),
            (None, _) => (
                "perf_event_paranoid cannot be read, so its kernel probably has no perf events"
                    .into(),
                "Use another node".into(),
            ),
        };
        let (lost, instead) = fallback(wanted, best, node);
        Notice::new(
            Code::SamplingReduced,
            format!("{lost}: {cause}."),
            format!("{fix}, {instead}"),
        )
    });
    (best, shortfall)
}

#[cfg(test)]
mod tests {
    use super::*;
    use slurm_nsys_protocol::options::{Opt, RawOptions};

    const HELP: &str = "\t--trace=\n\t  'cuda', 'cublas', 'nvtx', 'osrt', 'mpi'\n\
        \t--sample=\n\t  'process-tree', 'system-wide'\n\
        \t--cpuctxsw=\n\t--mpi-impl=\n\t--delay=\n\t--kill=\n\t--wait=\n";

    fn plan(given: &[(Opt, &str)], help: &str, has_gpu_driver: bool, level: i32) -> Plan {
        let mut options = RawOptions::new();
        for (opt, value) in given {
            options.set(*opt, value.as_bytes());
        }
        let request = Request::parse(&options).unwrap().unwrap();
        let node = Node {
            name: "n1".into(),
            has_gpu_driver,
            paranoid: Some(ParanoidLevel(level)),
            no_perf: None,
            job_perf: None,
            is_root: false,
        };
        decide(
            &request,
            &Trace::default(),
            &Help::parse(help),
            "2026.1.0",
            &node,
            || Some("mpich"),
        )
    }

    #[test]
    fn a_gpu_node_gets_the_whole_request() {
        let plan = plan(
            &[(Opt::Nsys, "cuda,cublas,mpi"), (Opt::Capture, "time:1m-90")],
            HELP,
            true,
            2,
        );
        assert_eq!(
            plan.flags.join(" "),
            "--trace=cuda,cublas,mpi,nvtx --sample=process-tree --mpi-impl=mpich --delay=60 \
             --kill=none --wait=primary"
        );
        assert!(plan.unmet.is_empty() && plan.records_environment);
    }

    #[test]
    fn apis_that_cannot_work_are_dropped_with_their_reason() {
        let plan = plan(&[(Opt::Nsys, "cuda,ucx,osrt")], HELP, false, 2);
        assert_eq!(plan.granted.trace, ["osrt", "nvtx"]);
        assert!(
            plan.unmet[0]
                .to_string()
                .starts_with("not tracing cuda on n1: it has no NVIDIA GPU driver")
        );
        assert!(
            plan.unmet[1]
                .to_string()
                .starts_with("not tracing ucx on n1: this nsys cannot")
        );
    }

    #[test]
    fn sampling_falls_back_to_the_best_that_the_level_allows() {
        for (level, best) in [
            (-1, Sample::System),
            (1, Sample::Kernel),
            (2, Sample::User),
            (4, Sample::None),
        ] {
            let plan = plan(&[(Opt::Sample, "system")], HELP, true, level);
            assert_eq!(
                (plan.granted.sample, plan.unmet.is_empty()),
                (best, best == Sample::System)
            );
        }
    }

    #[test]
    fn the_environment_is_left_out_where_nsys_can() {
        let plan = plan(
            &[(Opt::Nsys, "")],
            &format!("{HELP}\t--discard-environment=\n"),
            true,
            2,
        );
        assert!(
            plan.flags.contains(&"--discard-environment=true".into()) && !plan.records_environment
        );
    }

    #[test]
    fn python_adds_its_flags() {
        let help = format!("{HELP}\t--python-sampling=\n\t--trace-fork-before-exec=\n");
        let flags = plan(&[(Opt::Python, "")], &help, true, 2).flags.join(" ");
        assert!(flags.contains("--python-sampling=true --trace-fork-before-exec=true"));
    }

    #[test]
    fn the_users_own_flag_wins() {
        let plan = plan(
            &[(Opt::Nsys, "mpi"), (Opt::Args, "--mpi-impl openmpi")],
            HELP,
            true,
            2,
        );
        assert_eq!(plan.flags.join(" ").matches("--mpi-impl").count(), 1);
    }
}
