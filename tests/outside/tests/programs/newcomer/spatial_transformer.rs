//! A spatial transformer that learns to undo shifts and rotations of handwritten digits.

use tapegrad::{Interpolation, Result, data::Batcher, io, nn, optim, prelude::*};

/// Blank pixels around a digit, which leave it room to move.
const MARGIN: usize = 3;
const SIDE: usize = 8 + 2 * MARGIN;
const HIDDEN: usize = 64;
/// In radians.
const MAX_ANGLE: f32 = 0.6;
/// As a share of half the side, the unit of `affine_grid`.
const MAX_SHIFT: f32 = 0.35;
const TRAINING_IMAGES: usize = 1500;
const BATCH: usize = 24;
const STEPS: usize = 350;

/// Resamples each image by its pose: an angle and two shifts.
fn warp(images: &Tensor, poses: &Tensor) -> Tensor {
    let [angle, x, y] = poses.chunk_exact(-1);
    let (cos, sin) = (angle.cos(), angle.sin());
    let theta = Tensor::cat(&[&cos, &-&sin, &x, &sin, &cos, &y], -1).reshape([-1, 2, 3]);
    images.grid_sample(&theta.affine_grid(images.shape(), false), Interpolation::Bilinear)
}

fn distort(images: &Tensor, rng: &Generator) -> Tensor {
    let limits = Tensor::from_slice(&[MAX_ANGLE, MAX_SHIFT, MAX_SHIFT], [3], rng.device());
    warp(images, &(limits * (2 * Tensor::rand([images.size(0), 3], rng) - 1)))
}

#[derive(Module)]
struct SpatialTransformer {
    localisation: nn::Sequential,
}

impl SpatialTransformer {
    fn new(rng: &Generator) -> Self {
        // A last layer of zeros starts it at the identity.
        let pose = nn::Linear::new(HIDDEN, 3, rng).bias(false);
        nn::init::constant(&pose.weight, 0.0);
        let localisation = nn::Sequential::new()
            .then(nn::Flatten::new())
            .then(nn::Linear::new(SIDE * SIDE, HIDDEN, rng))
            .then(Activation::Relu)
            .then(nn::Linear::new(HIDDEN, HIDDEN, rng))
            .then(Activation::Relu)
            .then(pose);
        Self { localisation }
    }

    fn forward(&self, images: &Tensor) -> Tensor {
        warp(images, &self.localisation.forward(images))
    }
}

fn train(model: &SpatialTransformer, images: Tensor, rng: &Generator) {
    let mut optimizer = optim::Sgd::new(model, 0.0).momentum(0.9).nesterov(true);
    let mut schedule = optim::OneCycle::new(0.5, STEPS as u64);
    let batches = Batcher::new(images.size(0), BATCH, move |batch| {
        images.index_select(0, &Tensor::from_indices(&batch.indices, images.device()))
    });
    for upright in batches.shuffle(0).take(STEPS) {
        let loss = nn::mse_loss(&model.forward(&distort(&upright, rng)), &upright);
        optimizer = optimizer.momentum(schedule.momentum());
        optimizer.set_lr(schedule.next_lr());
        optimizer.step(&loss.backward());
    }
}

#[test]
fn a_spatial_transformer_puts_digits_upright() -> Result<()> {
    let device = Device::auto()?;
    let rng = Generator::new(0, &device);
    let data = io::load(format!("{}/data/digits.safetensors", crate::ROOT), &device)?;
    let images = (&data["images"] / 16.0).unsqueeze(1).pad([MARGIN; 4], 0);
    let (seen, unseen) = (images.slice(s![..TRAINING_IMAGES]), images.slice(s![TRAINING_IMAGES..]));

    let model = SpatialTransformer::new(&rng);
    let distorted = distort(&unseen, &rng);
    let error = || no_grad(|| nn::mse_loss(&model.forward(&distorted), &unseen)).item::<f32>();
    let before = error()?;
    train(&model, seen, &rng);
    let after = error()?;

    // The loss never sees a pose, so only a gradient through the grid can lower the error.
    println!("error {after:.4}, from {before:.4}");
    assert!(after < 0.5 * before, "the error went from {before} to {after}");
    Ok(())
}
