//! Telling from the environment whether this process is one of several.

use std::{env, fmt, fs};

/// Those of Open MPI, of MPICH and its kin, and of `srun`, which may have started either's daemons.
/// Not `SLURM_NTASKS`, which a batch script also passes to a program that it runs just once.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// What a launcher says of its job.
pub(super) struct JobInfo {
    variable: &'static str,
    pub size: usize,
}

/// `None` for a process on its own.
pub(super) fn job_info() -> Option<JobInfo> {
    let read = |variable| Some(JobInfo { variable, size: env::var(variable).ok()?.parse().ok()? });
    let variables = match is_typed_into_srun_shell() {
        false => &SIZE_VARIABLES[..],
        // `srun --mpi=pmi2` sets `PMI_SIZE` too, but only MPICH's launcher sets this.
        true if env::var_os("MPI_LOCALNRANKS").is_some() => &SIZE_VARIABLES[..2],
        true => &SIZE_VARIABLES[..1],
    };
    variables.iter().copied().find_map(read).filter(|job| job.size > 1)
}

/// Whether the shell of `srun --pty bash` started this process, which no other task then runs.
///
/// An `srun` typed into that shell passes `SLURM_PTY_PORT` on to real ranks. But their tasks have no
/// terminal, and only an interactive shell gives each command a process group of its own.
fn is_typed_into_srun_shell() -> bool {
    if env::var_os("SLURM_PTY_PORT").is_none() {
        return false;
    }
    let task = env::var("SLURM_TASK_PID").ok().and_then(|pid| Process::read(&pid));
    match task.zip(Process::read("self")) {
        Some((task, own)) => task.has_terminal && task.group != own.group,
        // A container may hide the task. The terminal is always the first one's.
        None => !env::var("SLURM_PROCID").is_ok_and(|rank| rank != "0"),
    }
}

struct Process {
    group: u32,
    has_terminal: bool,
}

impl Process {
    fn read(pid: &str) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // After the name come the state, the parent, the group, the session and the terminal.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        Some(Self { group: fields.nth(2)?.parse().ok()?, has_terminal: fields.nth(1)? != "0" })
    }
}

impl fmt::Display for JobInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} says that this is one of {} processes", self.variable, self.size)
    }
}
