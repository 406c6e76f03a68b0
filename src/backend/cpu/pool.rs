//! Pooling and resizing, in f32. The loops run along the innermost axis, which has the channels if they are last.

use bytemuck::cast_slice_mut;

use super::loops::vectorized;
use super::{Call, Cpu, TASK, dense, try_for_each_task};
use crate::Result;
use crate::ir::{Geometry, MAX_AXES, Pool, PoolMode, Taps};

/// Every window along each of three axes.
struct Windows {
    axes: [Geometry; MAX_AXES],
    taps: [Vec<Taps>; MAX_AXES],
    inner: usize,
}

/// Runs `$body` with `$inner` as a constant if it is 1, so that the loops along it vanish.
macro_rules! for_inner {
    ($inner:ident = $value:expr, $body:block) => {
        vectorized(
            #[inline(always)]
            || match $value {
                1 => {
                    let $inner = 1;
                    $body
                }
                $inner => $body,
            },
        )
    };
}

impl Windows {
    fn new(cpu: &Cpu, pool: &Pool, inner: usize) -> Result<Self> {
        let axes = Geometry::padded_to_axes(&pool.axes);
        let list = |axis: &Geometry| {
            let mut all = cpu.scratch(axis.windows, pool.windows.taps(pool.mode, axis, 0))?;
            (0..)
                .zip(&mut all)
                .for_each(|(window, own)| *own = pool.windows.taps(pool.mode, axis, window));
            Ok::<_, crate::Error>(all)
        };
        Ok(Self { taps: [list(&axes[0])?, list(&axes[1])?, list(&axes[2])?], axes, inner })
    }

    /// The values of one image of the input, and of the output.
    fn image_lens(&self) -> [usize; 2] {
        let lens = self.axes.map(|axis| [axis.size, axis.windows]);
        [0, 1].map(|side| self.inner * lens.iter().map(|own| own[side]).product::<usize>())
    }

    /// The windows of an image from the one with this number on, and then those of the next images.
    #[inline(always)]
    fn from(&self, first: usize) -> impl Iterator<Item = (usize, [&Taps; 3])> {
        let [depth, height, width] = &self.taps;
        let rows = (first / width.len()..).map(move |row| {
            let plane = row / height.len();
            (plane / depth.len(), &depth[plane % depth.len()], &height[row % height.len()])
        });
        let all = rows.flat_map(move |(image, z, y)| width.iter().map(move |x| (image, [z, y, x])));
        all.skip(first % width.len())
    }

    /// Calls `visit` with each position of a window within its image, and its weight in a mean.
    #[inline(always)]
    fn visit(&self, [depth, height, width]: [&Taps; 3], mut visit: impl FnMut(usize, f64)) {
        let at = |axis: usize, taps: &Taps, tap: usize| {
            (taps.first + tap * self.axes[axis].spacing.dilation, taps.weights[tap.min(1)])
        };
        for plane in 0..depth.count {
            for line in 0..height.count {
                let ((z, of_plane), (y, of_line)) = (at(0, depth, plane), at(1, height, line));
                let row = (z * self.axes[1].size + y) * self.axes[2].size;
                for tap in 0..width.count {
                    let (x, weight) = at(2, width, tap);
                    visit(row + x, of_plane * of_line * weight);
                }
            }
        }
    }
}

/// Whether a later value takes the place of the best so far.
#[inline(always)]
fn wins(value: f32, best: f32) -> bool {
    !best.is_nan() & (value.is_nan() | (value > best))
}

pub(super) fn forward(Call { cpu, inputs, outputs }: Call, pool: &Pool) -> Result<()> {
    let (x, windows) =
        (dense::<f32>(&inputs[0]), Windows::new(cpu, pool, inputs[0].layout.inner_size())?);
    let [image_len, _] = windows.image_lens();
    let per_task = (4 * TASK / pool.most_taps()).div_ceil(windows.inner).max(1);
    try_for_each_task(
        cast_slice_mut(outputs[0]).chunks_mut(per_task * windows.inner),
        |task, y: &mut [f32]| {
            let mut sums = cpu.scratch(windows.inner, 0.0)?;
            for_inner!(inner = windows.inner, {
                for (y, (image, taps)) in
                    y.chunks_exact_mut(inner).zip(windows.from(task * per_task))
                {
                    let values =
                        |position: usize| &x[image * image_len + position * inner..][..inner];
                    if pool.mode == PoolMode::Max {
                        y.fill(f32::NEG_INFINITY);
                        windows.visit(
                            taps,
                            #[inline(always)]
                            |position, _| {
                                for (best, &value) in y.iter_mut().zip(values(position)) {
                                    *best = if wins(value, *best) { value } else { *best };
                                }
                            },
                        );
                        continue;
                    }
                    windows.visit(
                        taps,
                        #[inline(always)]
                        |position, weight| {
                            for (sum, &value) in sums.iter_mut().zip(values(position)) {
                                *sum += weight * f64::from(value);
                            }
                        },
                    );
                    y.iter_mut()
                        .zip(&mut sums)
                        .for_each(|(y, sum)| *y = std::mem::take(sum) as f32);
                }
            });
            Ok(())
        },
    )
}

/// Windows overlap, so a task takes whole images.
pub(super) fn backward(Call { cpu, inputs, outputs }: Call, pool: &Pool) -> Result<()> {
    let windows = Windows::new(cpu, pool, inputs[0].layout.inner_size())?;
    let (grad, x) = (dense::<f32>(&inputs[0]), inputs.get(1).map(dense::<f32>));
    let [image_len, grad_len] = windows.image_lens();
    let per_task = TASK.div_ceil(image_len.max(grad_len));
    try_for_each_task(
        cast_slice_mut(outputs[0]).chunks_mut(per_task * image_len),
        |task, dx: &mut [f32]| {
            let grad = &grad[task * per_task * grad_len..][..dx.len() / image_len * grad_len];
            let (mut bests, mut winners) =
                (cpu.scratch(windows.inner, 0.0)?, cpu.scratch(windows.inner, 0)?);
            dx.fill(0.0);
            for_inner!(inner = windows.inner, {
                for (grad, (image, taps)) in grad.chunks_exact(inner).zip(windows.from(0)) {
                    let dx = &mut dx[image * image_len..][..image_len];
                    let Some(x) = x else {
                        windows.visit(
                            taps,
                            #[inline(always)]
                            |position, weight| {
                                for (sum, grad) in dx[position * inner..].iter_mut().zip(grad) {
                                    *sum += weight as f32 * grad;
                                }
                            },
                        );
                        continue;
                    };
                    let (x, mut is_first) = (&x[(task * per_task + image) * image_len..], true);
                    windows.visit(
                        taps,
                        #[inline(always)]
                        |position, _| {
                            let values = &x[position * inner..][..inner];
                            for ((best, winner), &value) in
                                bests.iter_mut().zip(&mut winners).zip(values)
                            {
                                let wins = is_first | wins(value, *best);
                                (*best, *winner) =
                                    if wins { (value, position) } else { (*best, *winner) };
                            }
                            is_first = false;
                        },
                    );
                    if !is_first {
                        (0..inner).for_each(|lane| dx[winners[lane] * inner + lane] += grad[lane]);
                    }
                }
            });
            Ok(())
        },
    )
}
