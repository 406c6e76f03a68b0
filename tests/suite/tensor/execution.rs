//! Recorded work, under several threads and under `async`.

use std::sync::Mutex;

use rayon::prelude::*;
use tapegrad::autograd::{checkpoint, grad, vmap};
use tapegrad::optim;
use tapegrad::prelude::*;

use crate::support::*;

#[test]
fn sixteen_threads_share_a_device_and_a_leaf() {
    for device in both() {
        let leaf = (Tensor::ones([100], &device) * 2).requires_grad();
        let work = |thread: usize| {
            for round in 0..20 {
                let value = (100 * thread + round) as f32;
                let loss = (&leaf * vector(&[value; 100], &device)).sum(..);
                assert_eq!(
                    (read(&loss.backward()[&leaf]), read(&loss)),
                    (vec![value; 100], vec![200.0 * value])
                );
            }
        };
        std::thread::scope(|scope| {
            (0..16).for_each(|thread| _ = scope.spawn(move || work(thread)))
        });
    }
}

#[test]
fn a_panic_in_one_thread_leaves_the_others_working() {
    for device in both() {
        let (shared, x) = (Param::new(Tensor::ones([4], &device)), vector(&[2.0; 4], &device));
        let loss = || (shared.value() * &x).sum(..);
        let fail = |_: &Tensor| -> Tensor { panic!("on purpose") };
        // Each comes with work pending, in the midst of something that holds state.
        let mistakes: [&(dyn Fn() + Sync); 5] = [
            &|| _ = no_grad(|| loss() + x.matmul(&x.reshape([2, 2]))),
            &|| _ = loss().with_hook(fail).backward(),
            &|| _ = vmap(grad(|row: &Tensor| fail(&(row * loss()))))(&x),
            &|| _ = checkpoint(|| fail(&loss())),
            &|| optim::Sgd::new(&shared, 0.1).step(&x.detach().requires_grad().sum(..).backward()),
        ];
        let works = || {
            assert_eq!(
                (read(&loss()), read(&loss().backward()[&shared])),
                (vec![8.0], vec![2.0; 4])
            );
        };
        let orphans = Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            (mistakes.len()..16).for_each(|_| _ = scope.spawn(|| (0..20).for_each(|_| works())));
            let orphans = &orphans;
            let threads = mistakes.map(|mistake| {
                scope.spawn(move || {
                    assert!(caught(mistake).is_err());
                    works();
                    orphans.lock().unwrap().push(loss() + 1);
                    mistake();
                })
            });
            assert!(threads.map(|thread| thread.join().is_err()) == [true; 5]);
        });
        let orphans = orphans.into_inner().unwrap();
        assert_eq!(Vec::from_iter(orphans.iter().flat_map(read)), [9.0; 5]);
        works();
    }
}

#[test]
fn an_async_sync_is_for_the_callers_work_whoever_awaits_it() {
    for device in both() {
        let _held = Tensor::rand([1 << 58], &Generator::new(0, &device));
        let synced = device.sync_async();
        assert_fails(std::thread::spawn(|| pollster::block_on(synced)).join().unwrap(), "bytes");
    }
}

#[test]
fn rayons_workers_may_use_the_cpu_back_end() {
    let x = Tensor::randn([300, 300], &Generator::new(0, &Device::cpu()));
    let expected = read(&x.matmul(&x).tanh().sum(..));
    let agrees = |_| read(&x.matmul(&x).tanh().sum(..)) == expected;
    // While this thread computes too, so that they all wait for it.
    std::thread::scope(|scope| {
        scope.spawn(|| assert!((0..64).into_par_iter().all(agrees)));
        assert!((0..32).all(agrees));
    });
}

#[test]
fn work_outlives_the_thread_that_recorded_it() {
    for device in both() {
        let recorded =
            std::thread::spawn(move || (0..10).fold(Tensor::ones([2], &device), |x, _| x * 2));
        assert_eq!(read(&(recorded.join().unwrap() + 1)), [1025.0; 2]);
    }
}

#[test]
fn uploads_stay_intact_while_buffers_are_reused() {
    for device in both() {
        let upload = |index: usize| {
            let kept = vector(&vec![index as f32; 1 << 20], &device);
            device.flush();
            (kept.max(..) + kept.min(..), index.is_multiple_of(2).then_some(kept))
        };
        for (index, (sum, kept)) in (0..300).map(upload).collect::<Vec<_>>().into_iter().enumerate()
        {
            assert_eq!(read(&sum), [2.0 * index as f32]);
            assert!(kept.iter().flat_map(read).all(|value| value == index as f32));
        }
    }
}

#[test]
fn opening_and_reading_have_async_twins() {
    fn block_on<T>(future: impl Future<Output = tapegrad::Result<T>> + Send) -> T {
        pollster::block_on(future).unwrap()
    }
    for device in both() {
        if device.is_gpu() {
            assert_eq!(block_on(Device::gpu_async()), device);
        }
        let x = vector(&[1.0, 2.0], &device) * 2;
        assert_eq!(block_on(x.to_vec_async::<f32>()), [2.0, 4.0]);
        assert_eq!(block_on(x.sum(..).item_async::<f32>()), 6.0);
        assert_eq!(read(&block_on(x.masked_select_async(&x.gt(3)))), [4.0]);
        assert_eq!(block_on(x.lt(3).nonzero_async()).to_vec::<i64>().unwrap(), [0]);
        block_on(device.sync_async());
    }
    assert_eq!(block_on(Device::auto_async()), Device::auto().unwrap());
}
