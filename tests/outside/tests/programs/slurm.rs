//! Slurm's ways of starting a program, as Slurm 22.05 sets up their variables, terminals and process groups.

use super::distributed::{RANKS, SHARED_MEMORY_ONLY, expect_failure};
use super::*;

/// Runs `line` as the first task of `srun -n4`, with `$RANKS` as the program. Its output is in `stderr`.
fn first_task(has_terminal: bool, line: &str) -> Output {
    let line = format!("export SLURM_TASK_PID=$$; {line}");
    let mut command = Command::new("bash");
    // Either way the task leads a session, and so has no terminal but the one that `script` makes.
    let start =
        if has_terminal { "script -qec \"$0\" /dev/null" } else { "setsid -w bash -c \"$0\"" };
    command.args(["-c", &format!("{start} >&2"), &line]).env("SHELL", "/bin/bash");
    command.env("SLURM_STEP_NUM_TASKS", "4").env("SLURM_PROCID", "0").env("SLURM_PTY_PORT", "1");
    command.env("RANKS", built(RANKS)).env("TAPEGRAD_DEVICE", "cpu");
    command.env("OMPI_MCA_ess_singleton_isolated", "1").envs(SHARED_MEMORY_ONLY).output().unwrap()
}

/// `set -m` gives each command a process group, as an interactive shell does.
const TYPED: &str = "set -m; \"$RANKS\" brief || exit";

#[test]
fn a_program_typed_into_the_shell_of_srun_pty_runs_alone() {
    // `--mpi=pmi2` sets the first, and a container may hide the task.
    for setup in [":", "export PMI_SIZE=4", "SLURM_TASK_PID=0"] {
        let output = first_task(true, &format!("{setup}; {TYPED}"));
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && printed.contains("rank 0 of 1 passed"), "{printed}");
    }
}

#[test]
fn no_other_task_runs_alone() {
    for (has_terminal, line) in [
        // `srun --pty program`, and `srun --pty script`.
        (true, "exec \"$RANKS\" brief"),
        (true, "\"$RANKS\" brief || exit"),
        // An `srun` typed into that shell passes its variables on, but not its terminal.
        (false, "exec \"$RANKS\" brief"),
        (false, TYPED),
        (false, &format!("SLURM_TASK_PID=0 SLURM_PROCID=1; {TYPED}")),
    ] {
        let output = first_task(has_terminal, line);
        expect_failure(&output, &["SLURM_STEP_NUM_TASKS says that this is one of 4"]);
    }
    // Open MPI's `mpirun` and MPICH's, typed into that shell.
    for variables in ["OMPI_COMM_WORLD_SIZE=2", "MPI_LOCALNRANKS=2 PMI_SIZE=2"] {
        let output = first_task(true, &format!("export {variables}; {TYPED}"));
        expect_failure(&output, &["_SIZE says that this is one of 2"]);
    }
}

/// From 22.05 to 23.02, `srun` does not inherit them from `sbatch`.
#[test]
fn the_manuals_script_gives_srun_the_cores_of_each_task() {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/distributed.md")).unwrap();
    let script = manual.split("```").find(|block| block.contains("#SBATCH")).unwrap();
    let script = format!("srun() {{ echo \"$@\"; }}\n{}", script.strip_prefix("sh").unwrap());
    let output =
        Command::new("bash").args(["-c", &script]).env("SLURM_CPUS_PER_TASK", "5").output();
    let arguments = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(arguments.contains("--cpus-per-task=5 "), "{arguments}");
}
