//! What a save does to the disk: when it is killed, out of space, beside others, or through a link.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tapegrad::io::{self, Checkpoint};
use tapegrad::prelude::*;
use tempfile::tempdir;

use crate::support::*;
use crate::symlink::symlink;

/// Set for a test that runs as its own child: the file to save.
const FILE: &str = "TAPEGRAD_TEST_SAVE";

/// A run whose every value is its step, so that a mixture of two saves would show.
fn run_at(step: u64) -> (Vec<Tensor>, u64) {
    (vec![Tensor::full([1024], step as f64, &Device::cpu()); 16], step)
}

fn save_step(path: &Path, step: u64) -> tapegrad::Result<()> {
    let (mut values, mut step) = run_at(step);
    Checkpoint::new().part("values", &mut values).part("step", &mut step).save(path)
}

/// The step of a checkpoint, which must be whole.
fn saved_step(path: &Path) -> u64 {
    let (mut values, mut step) = run_at(0);
    Checkpoint::new().part("values", &mut values).part("step", &mut step).load(path).unwrap();
    assert!(values.iter().all(|own| read(own) == [step as f32; 1024]));
    step
}

fn files_in(folder: &Path) -> usize {
    folder.read_dir().unwrap().count()
}

#[test]
fn a_process_killed_while_saving_leaves_a_whole_checkpoint() {
    const SAVED: &str = "saved ";
    const KILLS: usize = 200;
    if let Some(path) = std::env::var_os(FILE) {
        // It ends by itself only if its parent has gone, when printing fails.
        for step in saved_step(path.as_ref()) + 1.. {
            save_step(path.as_ref(), step).unwrap();
            println!("{SAVED}{step}");
        }
    }
    let (folder, mut rng) = (tempdir().unwrap(), StdRng::seed_from_u64(0));
    let path = &folder.path().join("run");
    save_step(path, 0).unwrap();
    // Only a kill that leaves a temporary file counts, for that one surely fell inside a save.
    let mut inside = 0;
    for _ in 0..50 * KILLS {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["saving::a_process_killed", "--nocapture"]).env(FILE, path);
        let mut child = child.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut steps = lines.filter_map(|line| line.split_once(SAVED)?.1.parse::<u64>().ok());
        // One save's time, on whatever machine this is, bounds the wait.
        let start = steps.next().map(|_| Instant::now()).expect("a first save");
        let second = steps.next().expect("a second save");
        std::thread::sleep(start.elapsed().mul_f64(rng.random()));
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success());

        let last = steps.last().unwrap_or(second);
        assert!([last, last + 1].contains(&saved_step(path)));
        let leftovers = files_in(folder.path()) - 1;
        assert!(leftovers <= 1, "the temporary files of earlier kills are left");
        inside += leftovers;
        if inside == KILLS {
            break;
        }
    }
    assert_eq!(inside, KILLS);
    save_step(path, 0).unwrap();
    assert_eq!(files_in(folder.path()), 1);
}

/// A limit on the size of files stands in for a full disk, which takes privileges to make.
#[test]
#[cfg_attr(windows, ignore = "Windows cannot limit the size of a process's files")]
fn a_save_without_room_leaves_the_old_checkpoint_and_says_why() {
    if let Some(path) = std::env::var_os(FILE) {
        let cause = format!("cannot write {}: File too large", path.display());
        return assert_fails(save_step(path.as_ref(), 2), &cause);
    }
    let folder = tempdir().unwrap();
    let path = &folder.path().join("run");
    save_step(path, 1).unwrap();
    let mut child = Command::new("sh");
    child.args(["-c", r#"trap "" XFSZ; ulimit -f 32; exec "$0" saving::a_save_without_room"#]);
    let output = child.arg(std::env::current_exe().unwrap()).env(FILE, path).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    assert_eq!((saved_step(path), files_in(folder.path())), (1, 1));
}

#[test]
fn saves_and_loads_of_one_file_at_once_all_succeed() {
    let (folder, cpu) = (tempdir().unwrap(), &Device::cpu());
    let path = &folder.path().join("run");
    let save = |len: usize| io::save(path, [("x", Tensor::full([len], len as f64, cpu))]).unwrap();
    save(1);
    std::thread::scope(|scope| {
        let writers = [1, 2, 3, 4].map(|len| scope.spawn(move || (0..100).for_each(|_| save(len))));
        while writers.iter().any(|writer| !writer.is_finished()) {
            let values = read(&io::load(path, cpu).unwrap()["x"]);
            assert_eq!(values, vec![values.len() as f32; values.len()]);
        }
    });
    assert_eq!(files_in(folder.path()), 1);
}

#[test]
fn a_reader_keeps_the_old_file_through_a_save() {
    let folder = tempdir().unwrap();
    let path = &folder.path().join("run");
    save_step(path, 1).unwrap();
    let (old, mut reader, mut read) =
        (fs::read(path).unwrap(), fs::File::open(path).unwrap(), vec![]);
    save_step(path, 2).unwrap();
    reader.read_to_end(&mut read).unwrap();
    assert!(read == old && saved_step(path) == 2);
}

/// Only there can one program keep another from a file.
#[cfg(windows)]
mod on_windows {
    use std::os::windows::fs::OpenOptionsExt;
    use std::time::Duration;

    use super::*;

    const SHARE_NOTHING: u32 = 0;
    /// As Python and C open a file: it cannot be replaced meanwhile.
    const SHARE_READ_AND_WRITE: u32 = 3;

    fn hold(path: &Path, share_mode: u32) -> fs::File {
        fs::File::options().read(true).share_mode(share_mode).open(path).unwrap()
    }

    fn close_soon(file: fs::File) {
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(300));
            drop(file);
        });
    }

    #[test]
    fn saves_and_loads_wait_for_a_program_that_holds_the_file() {
        let folder = tempdir().unwrap();
        let path = &folder.path().join("run");
        save_step(path, 1).unwrap();
        close_soon(hold(path, SHARE_READ_AND_WRITE));
        save_step(path, 2).unwrap();
        close_soon(hold(path, SHARE_NOTHING));
        assert_eq!((saved_step(path), files_in(folder.path())), (2, 1));
    }

    #[test]
    fn a_file_that_stays_held_or_is_read_only_is_kept_and_the_error_says_why() {
        let folder = tempdir().unwrap();
        let path = &folder.path().join("run");
        save_step(path, 1).unwrap();
        let held = hold(path, SHARE_READ_AND_WRITE);
        assert_fails(save_step(path, 2), "another program may have it open");
        let mut permissions = held.metadata().unwrap().permissions();
        drop(held);
        permissions.set_readonly(true);
        fs::set_permissions(path, permissions).unwrap();
        assert_fails(save_step(path, 2), "the file is read-only");
        assert_eq!((saved_step(path), files_in(folder.path())), (1, 1));
    }
}

#[test]
#[cfg_attr(windows, ignore = "symbolic links need Developer Mode")]
fn a_save_goes_through_symbolic_links_and_keeps_them() {
    let (folder, x) = (tempdir().unwrap(), &Tensor::ones([], &Device::cpu()));
    let [link, middle, end, cycle] =
        &["link", "disk/middle", "disk/end", "cycle"].map(|name| folder.path().join(name));
    fs::create_dir(folder.path().join("disk")).unwrap();
    symlink("disk/middle", link);
    symlink("end", middle);
    symlink("cycle", cycle);
    // The first finds no file at the end.
    let saves: [&dyn Fn() -> _; 4] = [
        &|| save_step(link, 1),
        &|| io::save(link, [("x", x)]),
        &|| io::save_npy(link, x),
        &|| Param::new(x).save_safetensors(link),
    ];
    for save in saves {
        let before = fs::read(end).ok();
        save().unwrap();
        assert!(link.is_symlink() && middle.is_symlink() && fs::read(end).ok() != before);
    }
    assert_fails(save_step(cycle, 1), "links form a loop");
}

#[test]
fn a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own() {
    let folder = tempdir().unwrap();
    // The longest name that most systems allow.
    let [ours, ordinary] = &[&"n".repeat(255), "ordinary"].map(|name| folder.path().join(name));
    let permissions = |path: &Path| path.metadata().unwrap().permissions();
    save_step(ours, 1).unwrap();
    fs::write(ordinary, "").unwrap();
    assert_eq!(permissions(ours), permissions(ordinary));
    // Windows has only the read-only flag, which forbids a save.
    #[cfg(unix)]
    for mode in [0o600, 0o666, 0o440] {
        use std::os::unix::fs::PermissionsExt;

        fs::set_permissions(ours, fs::Permissions::from_mode(mode)).unwrap();
        save_step(ours, mode.into()).unwrap();
        assert_eq!((permissions(ours).mode() & 0o777, saved_step(ours)), (mode, mode.into()));
    }
}
