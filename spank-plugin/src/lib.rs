//! `spank_nsys.so`: adds `--nsys` to srun, sbatch and salloc, and puts the runner in
//! front of each profiled task.
//!
//! A failing hook in slurmstepd can drain the node, so only the clients' hooks ever
//! fail. A problem on a node is reported by the task, as the user.

mod client;
mod host;
mod launch;
mod options;
mod prepare;
mod record;
mod shared;
mod sweep;
mod sys;
mod task;
mod view;

use slurm_nsys_protocol::options::Opt;
use sys::{Context, Spank};

fn init(spank: Spank) {
    if sys::context() != Context::Other {
        for opt in Opt::ALL {
            spank.register(opt);
        }
    }
    if sys::context() == Context::Client {
        client::leave_outer_profile();
    }
}

/// Whether the value is accepted. Slurm calls this again for each source of the option.
fn option_given(opt: Opt, value: &[u8]) -> bool {
    options::given().set(opt, value);
    sys::context() != Context::Client || client::accepts(opt, value)
}

fn options_complete(spank: Spank) {
    let given = options::given().clone();
    match sys::context() {
        Context::Client => client::point_out_cancelled(&given),
        Context::Stepd => {
            let profiled = task::options_of_step(spank, given)
                .filter(|(step, options)| task::is_profiled(*step, options));
            if let Some((step, options)) = profiled {
                record::write(spank, step, options);
                shared::create();
                view::remember();
            }
        }
        Context::Other => {}
    }
}

fn task_init(spank: Spank) {
    let given = options::given().clone();
    task::prepare(spank, given);
}

fn exit(spank: Spank) {
    record::remove();
    sweep::run(spank);
}
