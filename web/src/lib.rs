//! The page's side of the work: the `digits` example's network, trained a step at a time.
//!
//! Each method records its work at once, and gives a promise of what it reads.

#![cfg(target_family = "wasm")]

#[path = "../../examples/digits/data.rs"]
#[expect(dead_code, reason = "the page loads no file")]
mod data;
#[path = "../../examples/digits/network.rs"]
#[expect(dead_code, reason = "the page has only one of the two networks")]
mod network;

use std::fmt::Display;
use std::sync::Arc;

use js_sys::{Float32Array, Promise, Uint8Array};
use tapegrad::data::Batcher;
use tapegrad::prelude::*;
use tapegrad::{io, nn, optim};
use wasm_bindgen::prelude::*;

use self::data::{Digits, PIXELS};
use self::network::{BATCH, Classifier, WEIGHT_DECAY};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type JsResult<T> = std::result::Result<T, JsError>;

const DIGITS: &[u8] = include_bytes!("../../data/digits.safetensors");
const EPOCHS: usize = 10;

/// A network, and its run of training.
#[wasm_bindgen]
pub struct Trainer {
    device: Device,
    training: Arc<Digits>,
    held_out: Digits,
    /// Why it is on the CPU, if it is.
    no_gpu: Option<String>,
    run: Run,
}

struct Run {
    model: Classifier,
    optimizer: optim::AdamW,
    batches: Batcher<(Tensor, Tensor)>,
    steps_done: usize,
}

impl Run {
    fn new(model: Classifier, data: &Arc<Digits>, device: &Device) -> Self {
        let optimizer = optim::AdamW::new(&model, model.peak_lr()).weight_decay(WEIGHT_DECAY);
        let (data, device) = (data.clone(), device.clone());
        let batches =
            Batcher::new(data.len(), BATCH, move |batch| data.batch(&batch.indices, &device));
        Self { model, optimizer, batches: batches.shuffle(0), steps_done: 0 }
    }
}

fn untrained(device: &Device) -> Classifier {
    Classifier::ffn(&Generator::new(0, device))
}

#[wasm_bindgen]
impl Trainer {
    /// On WebGPU, even in software, or else on the CPU.
    pub async fn open() -> JsResult<Trainer> {
        std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&panic.to_string())));
        let (device, no_gpu) = match Device::gpu_async().await {
            Ok(gpu) => (gpu, None),
            Err(error) => (Device::cpu(), Some(error.to_string())),
        };
        let tensors = io::load_bytes(DIGITS, &Device::cpu())?;
        let (training, held_out) = Digits::new(&tensors).map_err(js_error)?.hold_out_every_fifth();
        let training = Arc::new(training);
        let run = Run::new(untrained(&device), &training, &device);
        Ok(Self { device, training, held_out, no_gpu, run })
    }

    /// The device's name.
    #[wasm_bindgen(getter)]
    pub fn adapter(&self) -> String {
        self.device.name().into()
    }

    /// Why there is no GPU, if there is none.
    #[wasm_bindgen(getter, js_name = noGpu)]
    pub fn no_gpu(&self) -> Option<String> {
        self.no_gpu.clone()
    }

    /// The steps of one pass over the images.
    #[wasm_bindgen(getter, js_name = stepsPerEpoch)]
    pub fn steps_per_epoch(&self) -> usize {
        self.run.batches.batches_per_epoch()
    }

    /// The steps of a whole run, over which the learning rate falls to 0.
    #[wasm_bindgen(getter)]
    pub fn steps(&self) -> usize {
        EPOCHS * self.steps_per_epoch()
    }

    /// Goes back to untrained weights.
    pub fn reset(&mut self) {
        self.run = Run::new(untrained(&self.device), &self.training, &self.device);
    }

    /// Trains on one batch, and gives its loss. After the last step of a run, another begins.
    #[wasm_bindgen(unchecked_return_type = "Promise<number>")]
    pub fn step(&mut self) -> Promise {
        let progress = (self.run.steps_done % self.steps()) as f64 / self.steps() as f64;
        let Run { model, optimizer, batches, steps_done } = &mut self.run;
        optimizer.set_lr(model.peak_lr() * (1.0 - progress));
        let (images, labels) = batches.next_batch();
        let loss = nn::cross_entropy(&model.forward(&images), &labels);
        optimizer.step(&loss.backward());
        *steps_done += 1;
        promise(loss.item_async::<f32>(), JsValue::from)
    }

    /// The share of the held-out images that it gets right.
    #[wasm_bindgen(unchecked_return_type = "Promise<number>")]
    pub fn accuracy(&self) -> Promise {
        let (logits, labels) = self.evaluate();
        let accuracy = logits.argmax(-1).eq(labels).to_dtype(DType::F32).mean(..);
        promise(accuracy.item_async::<f32>(), JsValue::from)
    }

    /// The held-out images' logits, as `digits --logits` saves them.
    #[wasm_bindgen(unchecked_return_type = "Promise<Float32Array>")]
    pub fn logits(&self) -> Promise {
        promise(self.evaluate().0.to_vec_async(), floats)
    }

    /// The probability of each digit, for 8 × 8 pixels from 0 to 1.
    #[wasm_bindgen(unchecked_return_type = "Promise<Float32Array>")]
    pub fn predict(&self, pixels: &[f32]) -> Promise {
        let image = Tensor::from_slice(pixels, [1, PIXELS], &self.device);
        promise(no_grad(|| self.run.model.forward(&image).softmax(-1)).to_vec_async(), floats)
    }

    /// The weights, as a safetensors file.
    #[wasm_bindgen(unchecked_return_type = "Promise<Uint8Array<ArrayBuffer>>")]
    pub fn save(&self) -> Promise {
        let bytes = self.run.model.to_safetensors_bytes_async();
        promise(bytes, |bytes| Uint8Array::from(&bytes[..]).into())
    }

    /// Takes the weights of a safetensors file, or on an error keeps its own.
    pub fn load(&mut self, bytes: &[u8]) -> JsResult<()> {
        // On the CPU, where its values can be checked at once.
        let model = untrained(&Device::cpu());
        model.load_safetensors_bytes(bytes)?;
        if let Some(name) = model.first_non_finite()? {
            return Err(js_error(format_args!("<bytes>: {name} holds NaN or infinity")));
        }
        model.move_to(&self.device)?;
        self.run = Run::new(model, &self.training, &self.device);
        Ok(())
    }

    /// The held-out images' logits and labels.
    fn evaluate(&self) -> (Tensor, Tensor) {
        let all = Vec::from_iter(0..self.held_out.len());
        let (images, labels) = self.held_out.batch(&all, &self.device);
        (no_grad(|| self.run.model.forward(&images)), labels)
    }
}

fn promise<T: 'static>(
    read: impl Future<Output = tapegrad::Result<T>> + 'static,
    convert: fn(T) -> JsValue,
) -> Promise {
    wasm_bindgen_futures::future_to_promise(
        async move { Ok(convert(read.await.map_err(js_error)?)) },
    )
}

fn floats(values: Vec<f32>) -> JsValue {
    Float32Array::from(&values[..]).into()
}

fn js_error(error: impl Display) -> JsError {
    JsError::new(&error.to_string())
}
