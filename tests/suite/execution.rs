//! Recorded work, under several threads and under `async`.

use rayon::prelude::*;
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
