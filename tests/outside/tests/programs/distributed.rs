//! Jobs of several ranks, on this machine alone.

use super::*;

pub const RANKS: &str = "ranks";

#[test]
fn without_a_launcher_it_is_a_world_of_one() {
    assert_eq!(succeed(RANKS, &Device::cpu(), &[]), "rank 0 of 1 passed on CPU\n");
}

#[test]
fn processes_that_cannot_reach_each_other_refuse_to_start() {
    let folder = tempdir().unwrap();
    let out = folder.path().join("run");
    let mut command = Command::new(built(lm::LM));
    command.args(["train", "--steps", "1", "--text", "Cargo.toml", "--out", text(&out)]);
    // As `srun` starts them when it offers no PMIx.
    command.env("SLURM_STEP_NUM_TASKS", "2").env("OMPI_MCA_ess_singleton_isolated", "1");
    let output = command.envs(SHARED_MEMORY_ONLY).output().unwrap();
    let cause =
        if cfg!(feature = "mpi") { "MPI finds 1" } else { "without tapegrad's feature `mpi`" };
    expect_failure(&output, &["SLURM_STEP_NUM_TASKS says that this is one of 2", cause]);
    assert!(!out.exists());
}

pub const SHARED_MEMORY_ONLY: [(&str, &str); 5] = [
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    // Containers forbid one process to read another's memory.
    ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
];

#[track_caller]
pub fn expect_failure(output: &Output, causes: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "{message}");
    for cause in causes {
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

/// These find the ranks in `/proc`.
#[cfg(all(feature = "mpi", target_os = "linux"))]
mod under_mpirun {
    use std::io::{BufRead, BufReader};
    use std::os::unix::fs::MetadataExt;
    use std::process::{Child, Stdio};

    use super::lm::{LM, Workdir};
    use super::*;

    fn mpirun(ranks: usize, device: &Device) -> Command {
        let mut command = Command::new("mpirun");
        if tempdir().unwrap().path().metadata().unwrap().uid() == 0 {
            command.arg("--allow-run-as-root");
        }
        // The time limit turns a hang into a failure.
        command.args(["--oversubscribe", "--bind-to", "none", "--timeout", "300"]);
        command.args(["-n", &ranks.to_string()]).current_dir(ROOT).stdin(Stdio::null());
        command.envs(SHARED_MEMORY_ONLY).env("OMPI_MCA_mpi_yield_when_idle", "1");
        // Jobs that start together race to make the folder that they would share.
        let scratch = format!("{}/{:?}", env!("CARGO_TARGET_TMPDIR"), std::thread::current().id());
        command.env("OMPI_MCA_orte_tmpdir_base", scratch.replace(['(', ')'], ""));
        command.env("TAPEGRAD_DEVICE", if device.is_gpu() { "gpu" } else { "cpu" });
        command
    }

    fn lm_job(workdir: &Workdir, ranks: usize, device: &Device, line: &str) -> Command {
        let mut command = mpirun(ranks, device);
        command.arg(built(LM)).args(workdir.words(line));
        command
    }

    #[track_caller]
    fn finish(job: &mut Command) -> String {
        let output = job.output().expect("mpirun, from Debian's openmpi-bin");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Starts an endless run of two ranks, and returns once it has taken a step.
    fn endless_run(workdir: &Workdir, line: &str) -> Child {
        let mut job = lm_job(workdir, 2, &Device::cpu(), &format!("{line} --steps 1000000"));
        let mut child = job.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert!(first.starts_with("step 1/1000000"), "{first}");
        child
    }

    fn signal_rank_1(job: &Child, signal: &str) {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.id()));
        let is_rank_1 = |pid: &&str| {
            let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap();
            variables.split(|&byte| byte == 0).any(|entry| entry == b"OMPI_COMM_WORLD_RANK=1")
        };
        let kill = format!(
            "kill -{signal} {}",
            children.unwrap().split_whitespace().find(is_rank_1).unwrap()
        );
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Each step's loss, and all the weights as one vector, to 1e-5 of their size.
    #[track_caller]
    fn expect_close_runs(workdir: &Workdir, run: &str, reference: &str) {
        let [losses, expected] = [run, reference].map(|out| workdir.logged_losses(out));
        assert_eq!(losses.len(), expected.len());
        for (loss, expected) in losses.iter().zip(&expected) {
            let error = (loss.as_f64().unwrap() / expected.as_f64().unwrap() - 1.0).abs();
            assert!(error < 1e-5, "{loss} is not {expected}");
        }
        let [weights, expected] = [run, reference].map(|out| {
            let file = tapegrad::io::load(
                workdir.path(&format!("{out}/model.safetensors")),
                &Device::cpu(),
            );
            Tensor::cat(&Vec::from_iter(file.unwrap().values().map(|x| x.reshape([x.numel()]))), 0)
        });
        let error = weights - &expected;
        let relative = (error.square().sum(..) / expected.square().sum(..)).sqrt();
        let [relative, worst] = [relative, error.abs().max(..)].map(|x| x.item::<f32>().unwrap());
        println!("{run}: weights differ by {relative:e} of their norm, and by at most {worst:e}");
        assert!(relative < 1e-5 && worst < 1e-5, "{relative}, {worst}");
    }

    const TRAIN: &str = "train --text @text --context 8 --width 32";

    #[test]
    fn three_ranks_pass_the_hard_cases() {
        for device in devices::both() {
            let printed = finish(mpirun(3, &device).arg(built(RANKS)));
            assert!((0..3).all(|rank| printed.contains(&format!("rank {rank} of 3 passed"))));
        }
    }

    #[test]
    fn ranks_open_a_gpu_and_lm_refuses_one_that_has_none() {
        let Some(gpu) = &devices::both().get(1).cloned() else { return };
        let printed = finish(mpirun(2, gpu).args([&built(RANKS), "brief"]));
        assert_eq!(printed.matches(&format!("of 2 passed on {gpu}")).count(), 2, "{printed}");

        let workdir = Workdir::new();
        let line = format!("{TRAIN} --out @run");
        let mut job = lm_job(&workdir, 1, gpu, &line);
        job.args([":", "-n", "1", "env", "TAPEGRAD_DEVICE=cpu", &built(LM)])
            .args(workdir.words(&line));
        expect_failure(&job.output().unwrap(), &["has `a GPU` where rank 1 has `the CPU`"]);
    }

    #[test]
    fn a_panic_or_an_early_error_on_one_rank_ends_the_job() {
        let job =
            |failure| mpirun(2, &Device::cpu()).arg(built(RANKS)).arg(failure).output().unwrap();
        let panicked = job("panic");
        expect_failure(&panicked, &["a mistake on one rank"]);
        assert_eq!(panicked.status.code(), Some(101));
        let returned = job("error");
        expect_failure(&returned, &["bad luck on one rank", "rank 1 has left the job"]);
        assert_eq!(returned.status.code(), Some(1));
    }

    #[test]
    fn an_mpi_that_allows_no_threads_is_refused() {
        const ONE_THREAD: &str = "#include <mpi.h>
            int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
                return PMPI_Init_thread(argc, argv, MPI_THREAD_SINGLE, provided);
            }";
        let workdir = Workdir::new();
        workdir.write("single.c", ONE_THREAD);
        finish(Command::new("mpicc").args(workdir.words("-shared -fPIC @single.c -o @single.so")));
        let preload = format!("LD_PRELOAD={}", workdir.path("single.so"));
        let job = mpirun(2, &Device::cpu()).args(["-x", &preload, &built(RANKS), "brief"]).output();
        expect_failure(&job.unwrap(), &["grants only MPI_THREAD_SINGLE"]);
    }

    #[test]
    fn two_ranks_match_one_process_with_twice_the_batch() {
        for device in devices::both() {
            let workdir = Workdir::new();
            let train = format!("{TRAIN} --batch 6 --steps 20 --out");
            workdir.lm(&device, &format!("{train} @one"));
            let printed = finish(&mut lm_job(&workdir, 2, &device, &format!("{train} @two")));
            assert_eq!(printed.matches("step 20/20").count(), 1, "{printed}");
            expect_close_runs(&workdir, "two", "one");
            let printed =
                finish(&mut lm_job(&workdir, 2, &device, "eval --model @one --text @text"));
            assert_eq!(printed.lines().count(), 1, "{printed}");
            assert!(
                (number_after("loss ", &printed) / workdir.loss(&device, "one") - 1.0).abs() < 1e-6
            );
        }
    }

    #[test]
    fn a_dead_rank_ends_the_job_with_a_checkpoint_that_any_number_of_ranks_can_resume() {
        let (workdir, cpu) = (Workdir::new(), &Device::cpu());
        let train = format!("{TRAIN} --batch 5 --out");
        let mut job = endless_run(&workdir, &format!("{train} @run --save-every 2"));
        while !Path::new(&workdir.path("run/checkpoint.safetensors")).exists() {
            assert!(job.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        signal_rank_1(&job, "KILL");
        let output = job.wait_with_output().unwrap();
        expect_failure(&output, &["rank 1"]);
        assert_eq!(output.status.code(), Some(128 + 9));

        let steps = workdir.read("run/metrics.jsonl").lines().count() + 3;
        let resume = format!("{train} @run --steps {steps} --resume --accumulate 2");
        finish(&mut lm_job(&workdir, 3, cpu, &resume));
        workdir.lm(cpu, &format!("{train} @whole --steps {steps}"));
        expect_close_runs(&workdir, "run", "whole");
    }

    #[test]
    fn a_signal_to_one_rank_stops_all_and_they_resume_on_the_same_bits() {
        let (workdir, cpu) = (Workdir::new(), &Device::cpu());
        workdir.lm(cpu, &format!("{TRAIN} --steps 1 --out @base"));
        workdir.add_dropout("base");
        // Uneven shards draw different amounts of random numbers.
        let train = "train --text @text --model @base --lora 2 --precision mixed --batch 3 --out";
        let job = endless_run(&workdir, &format!("{train} @run"));
        signal_rank_1(&job, "TERM");
        assert!(job.wait_with_output().unwrap().status.success());

        let steps = workdir.logged_losses("run").len() + 3;
        finish(&mut lm_job(&workdir, 2, cpu, &format!("{train} @run --steps {steps} --resume")));
        finish(&mut lm_job(&workdir, 2, cpu, &format!("{train} @whole --steps {steps}")));
        workdir.expect_same_run("run", "whole");
    }

    #[test]
    fn a_failed_save_stops_every_rank_with_one_message() {
        let workdir = Workdir::new();
        let job = endless_run(&workdir, &format!("{TRAIN} --out @run --save-every 1"));
        std::fs::rename(workdir.path("run"), workdir.path("moved")).unwrap();
        // A save may make the folder again before a file can take its name.
        while std::fs::write(workdir.path("run"), "in the way").is_err() {
            _ = std::fs::remove_dir_all(workdir.path("run"));
        }
        let output = job.wait_with_output().unwrap();
        expect_failure(&output, &["error: on rank 0: cannot "]);
        assert_eq!(String::from_utf8_lossy(&output.stderr).matches("error: ").count(), 1);
        assert_eq!(output.status.code(), Some(1));
    }
}
