//! The symbols that Slurm looks up in the plugin, in the order in which it calls them.
//!
//! Each hook picks the module for its SPANK context. No panic may unwind into Slurm, and a hook
//! that fails in slurmstepd can drain the node, so every hook reports success.
#![allow(unsafe_code, reason = "exporting a symbol is an unsafe attribute")]

use crate::sys::{self, Context, OptionValue, Spank};
use crate::{client, options, stepd, task};
use slurm_nsys_protocol::options::Opt;
use std::ffi::{c_char, c_int};
use std::panic::{UnwindSafe, catch_unwind};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 5] = *b"nsys\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "plugin_version")]
static VERSION: u32 = sys::SLURM_VERSION;

/// The plugin's arguments from `plugstack.conf`. It takes none.
type Arguments = *const *const c_char;

fn never_fail(hook: impl FnOnce() + UnwindSafe) -> c_int {
    let _ = catch_unwind(hook);
    0
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_init(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| {
        if sys::context() != Context::Other {
            for opt in Opt::ALL {
                spank.register(opt, option_given);
            }
        }
        if sys::context() == Context::Client {
            client::leave_outer_profile();
        }
    })
}

/// Stores an option's value. Slurm calls this once for each source of the option, such as the
/// environment and the command line. Only srun, sbatch and salloc ever refuse a value.
extern "C" fn option_given(index: c_int, value: OptionValue, _: c_int) -> c_int {
    let is_refused = catch_unwind(|| {
        let Some(&opt) = Opt::ALL.get(index as usize) else {
            return false;
        };
        options::given().set(opt, value.bytes());
        sys::context() == Context::Client && !client::accepts(opt, value.bytes())
    });
    if is_refused.unwrap_or(false) { -1 } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_init_post_opt(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| {
        let given = options::given().clone();
        match sys::context() {
            Context::Client => client::check_together(&given),
            Context::Stepd => stepd::begin_step(spank, given),
            Context::Other => {}
        }
    })
}

/// Slurm calls this in srun, once the step has its id.
#[unsafe(no_mangle)]
extern "C" fn slurm_spank_local_user_init(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| {
        let given = options::given().clone();
        client::follow_step(spank, &given);
    })
}

/// Slurm calls this in each forked task, after the task has become the user.
#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_init(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| {
        let given = options::given().clone();
        task::init(spank, given);
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_exit(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| stepd::task_ended(spank))
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_exit(spank: Spank, _: c_int, _: Arguments) -> c_int {
    never_fail(|| stepd::end_step(spank))
}
