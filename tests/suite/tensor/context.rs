//! Guards on a thread's context, dropped in every order and at awkward moments.

use std::cell::RefCell;
use std::sync::mpsc;

use tapegrad::autograd::{Randomness, grad, vmap};
use tapegrad::prelude::*;
use tapegrad::{ContextGuard, Error, with_fusion};

use crate::support::*;

fn takes_derivatives() -> bool {
    (Tensor::ones([], &Device::cpu()).requires_grad() * 2).is_tracked()
}

fn is_mixed() -> bool {
    let x = Tensor::ones([1, 1], &Device::cpu());
    x.matmul(&x).dtype() == DType::F16
}

fn fuses() -> bool {
    let x = vector(&[1.0, 2.0], &Device::cpu());
    let (_, profile) = x.device().profile(|| x.exp().sin());
    profile.to_string().lines().last().unwrap().contains(" 1  in all")
}

fn shares_draws() -> bool {
    let rng = Generator::new(0, &Device::cpu());
    let draws = vmap(|x: &Tensor| x.randn_like(&rng))(&Tensor::ones([2], rng.device()));
    read(&draws)[0] == read(&draws)[1]
}

/// Takes every path of six steps, each of which makes a guard or drops a live one.
fn newest_guard_decides(guard: impl Fn(bool) -> ContextGuard, is_on: fn() -> bool) {
    let default = is_on();
    for mut path in 0..4usize.pow(6) {
        let mut live = Vec::new();
        for _ in 0..6 {
            match path % 4 {
                choice @ (0 | 1) => live.push((choice == 1, guard(choice == 1))),
                _ if live.is_empty() => {}
                2 => drop(live.remove(0)),
                _ => drop(live.remove(live.len() / 2)),
            }
            assert_eq!(is_on(), live.last().map_or(default, |&(is_on, _)| is_on));
            path /= 4;
        }
        drop(live);
        assert_eq!(is_on(), default);
    }
}

#[test]
fn the_newest_live_guard_decides_in_any_order_of_drops() {
    let precision = |mixed| if mixed { Precision::Mixed } else { Precision::F32 };
    let randomness = |same| if same { Randomness::Same } else { Randomness::Auto };
    newest_guard_decides(|mixed| ContextGuard::precision(precision(mixed)), is_mixed);
    newest_guard_decides(|same| ContextGuard::randomness(randomness(same)), shares_draws);
}

#[test]
fn a_guard_may_outlive_the_closure_that_it_began_in() {
    let guard = with_fusion(true, || ContextGuard::fusion(false));
    assert!(!fuses() && with_fusion(true, fuses));
    with_fusion(true, || {
        drop(guard);
        assert!(fuses());
    });

    let guard = no_grad(ContextGuard::no_grad);
    let exception = ContextGuard::enable_grad();
    assert!(takes_derivatives());
    drop(exception);
    assert!(!takes_derivatives());
    assert_eq!(read(&grad(Tensor::square)(&vector(&[3.0], &Device::cpu()))), [6.0]);
    drop(guard);
    assert!(takes_derivatives());
}

#[test]
fn guards_end_in_a_panic_and_hold_for_one_thread() {
    let outcome = caught(|| {
        let _guards = [ContextGuard::no_grad(), ContextGuard::no_grad()];
        assert!(std::thread::spawn(takes_derivatives).join().unwrap());
        panic!("interrupted");
    });
    assert!(outcome.is_err_and(|panic| panic.message == "interrupted") && takes_derivatives());
}

#[test]
fn guards_begin_and_end_while_their_thread_does() {
    struct Late(Vec<ContextGuard>, mpsc::Sender<[bool; 2]>, Tensor);
    impl Drop for Late {
        fn drop(&mut self) {
            // A view records no job, so it needs no queue.
            let is_tracked = || self.2.reshape([1]).is_tracked();
            let before = is_tracked();
            self.0 = vec![ContextGuard::randomness(Randomness::Same)];
            self.1.send([before, is_tracked()]).unwrap();
        }
    }
    thread_local! {
        static LATE: RefCell<Option<Late>> = const { RefCell::new(None) };
    }
    let (sender, receiver) = mpsc::channel();
    let work = || {
        // First, so that it is destroyed after the thread-locals of the library.
        LATE.set(None);
        let guards = vec![ContextGuard::no_grad(), ContextGuard::randomness(Randomness::Same)];
        LATE.set(Some(Late(guards, sender, Tensor::ones([], &Device::cpu()).requires_grad())));
    };
    std::thread::spawn(work).join().unwrap();
    // With MinGW even a thread-local that has no destructor is freed, and starts afresh if it is used again.
    let is_forgotten = cfg!(all(windows, target_env = "gnu"));
    assert_eq!(receiver.recv().unwrap(), [is_forgotten, true]);
}

#[test]
fn a_named_location_is_blamed_in_place_of_the_caller() {
    for device in both() {
        let (x, index) = (vector(&[1.0], &device), Tensor::from_indices(&[3], &device));
        let guard = ContextGuard::location("train.py:12");
        let named = x.index_select(0, &index);
        drop(guard);
        assert_fails(named.to_vec::<f32>(), "index_select at train.py:12: index 3");
        assert_fails(x.index_select(0, &index).to_vec::<f32>(), file!());
    }
}

/// The tests of the Python package interrupt a GPU, with work that they scale to its speed.
#[test]
fn an_interrupted_read_loses_no_work_and_no_fault() {
    let device = Device::cpu();
    let gain = Param::new(vector(&[1.0], &device));
    let shift = Tensor::eye(1024, &device).roll(1, 1);
    let mut x = Tensor::arange(0.0, 1024.0, 1.0, &device).diag_embed();
    let spoiled = x.index_select(0, &Tensor::from_indices(&[1024], &device)).sum(..);
    for _ in 0..17 {
        x = x.matmul(&shift);
        gain.set(gain.value() + 1);
    }
    let picked = x.slice(s![5, 22]) * &gain;

    let _guard = ContextGuard::interrupt(|| true);
    let attempts = std::iter::repeat_with(|| picked.item::<f32>());
    let interruptions = attempts.take_while(|read| matches!(read, Err(Error::Interrupted)));
    assert!(interruptions.count() >= 2);

    assert_eq!(picked.item::<f32>().unwrap(), 5.0 * 18.0);
    assert_fails(spoiled.item::<f32>(), "index 1024 is out of range");
}
