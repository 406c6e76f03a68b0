//! TensorBoard's event files: protocol buffers of its `Event`, each in a record with two checksums.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::file;
use crate::error::{format_error, io_error};
use crate::platform::SystemTime;
use crate::warning::warn;
use crate::{DType, Device, Result, Tensor};

const BUCKETS: usize = 64;

/// Logs a run for `tensorboard --logdir FOLDER`. Each call reaches the file before it returns.
///
/// ```
/// use tapegrad::{io, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let mut log = io::SummaryWriter::new(std::env::temp_dir().join("runs/first"))?;
/// log.add_scalar("train/loss", 0.25, 1)?;
/// log.add_histogram("weights", &Tensor::randn([100], &rng), 1)?;
/// log.add_image("sample", &Tensor::rand([3, 8, 8], &rng), 1)?;
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Debug)]
pub struct SummaryWriter {
    file: File,
    path: PathBuf,
}

impl SummaryWriter {
    /// Starts a new file in `folder`, which is made if need be. TensorBoard shows a folder's files as one run.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        file::create_folder(folder.as_ref())?;
        let (time, mut number) = (wall_time() as u64, 0);
        let mut writer = loop {
            // TensorBoard reads them in the order of their names.
            let path = folder
                .as_ref()
                .join(format!("events.out.tfevents.{time:010}.tapegrad.{number:04}"));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                file => break Self { file: file.map_err(io_error("create", &path))?, path },
            }
        };
        writer.write(event(0).bytes(3, b"brain.Event:2")).map(|()| writer)
    }

    /// Adds a point to the curve `tag`. It is stored as f32.
    pub fn add_scalar(&mut self, tag: &str, value: impl Into<f64>, step: u64) -> Result<()> {
        self.add(tag, step, Message::default().float(2, value.into() as f32))
    }

    /// Adds the distribution of `values`, which it reads. Those that are not finite are left out, with a warning.
    #[track_caller]
    pub fn add_histogram(&mut self, tag: &str, values: &Tensor, step: u64) -> Result<()> {
        let mut values = on_host("add_histogram", values).to_vec::<f64>()?;
        if values.extract_if(.., |value| !value.is_finite()).count() > 0 {
            warn(format_args!(
                "add_histogram: {tag:?} has values that are not finite, which are left out"
            ));
        }
        let low = values.iter().copied().reduce(f64::min).unwrap_or_default();
        let high = values.iter().copied().fold(low, f64::max);
        // Divided first, so that the range cannot overflow.
        let width = high / BUCKETS as f64 - low / BUCKETS as f64;
        let mut limits = Vec::from_iter((1..BUCKETS).map(|edge| width.mul_add(edge as f64, low)));
        limits.retain(|&limit| limit < high);
        limits.push(high);
        let mut counts = vec![0.0; limits.len()];
        for &value in &values {
            counts[limits.partition_point(|&limit| limit < value)] += 1.0;
        }
        let (sum, squares) = (values.iter().sum(), values.iter().map(|value| value * value).sum());
        let statistics = (1..).zip([low, high, values.len() as f64, sum, squares]);
        let histogram =
            statistics.fold(Message::default(), |all, (field, value)| all.double(field, value));
        let histogram = histogram
            .bytes(6, bytemuck::cast_slice(&limits))
            .bytes(7, bytemuck::cast_slice(&counts));
        self.add(tag, step, Message::default().bytes(5, &histogram.0))
    }

    /// Adds a picture `[height, width]` or `[channels, height, width]`: grey, RGB or RGBA. Its values are u8, or
    /// else go from 0 to 1, beyond which they are clamped.
    #[track_caller]
    pub fn add_image(&mut self, tag: &str, image: &Tensor, step: u64) -> Result<()> {
        let (color, channels, height, width) = match *image.shape() {
            [height, width] | [1, height, width] => (png::ColorType::Grayscale, 1, height, width),
            [3, height, width] => (png::ColorType::Rgb, 3, height, width),
            [4, height, width] => (png::ColorType::Rgba, 4, height, width),
            ref shape => {
                mistake!(Shape, "add_image: {shape:?} is not [1, 3 or 4 channels, height, width]")
            }
        };
        check_shape!(image.numel() > 0, "add_image: {:?} has no pixels", image.shape());
        let scale = if image.dtype() == DType::U8 { 1.0 } else { 255.0 };
        let values =
            on_host("add_image", image).reshape([channels, height * width]).t().to_vec::<f64>()?;
        let pixels = Vec::from_iter(values.iter().map(|value| (value * scale).round() as u8));
        let mut encoded = Vec::new();
        let mut encoder = png::Encoder::new(&mut encoded, width as u32, height as u32);
        encoder.set_color(color);
        let written = encoder.write_header().and_then(|mut png| png.write_image_data(&pixels));
        written
            .map_err(|error| format_error(&self.path, format!("cannot encode {tag:?}: {error}")))?;
        let sizes = (1..).zip([height, width, channels]);
        let image =
            sizes.fold(Message::default(), |all, (field, size)| all.integer(field, size as u64));
        self.add(tag, step, Message::default().bytes(4, &image.bytes(4, &encoded).0))
    }

    /// `value` is a `Summary.Value` without its tag.
    fn add(&mut self, tag: &str, step: u64, value: Message) -> Result<()> {
        let summary = Message::default().bytes(1, &value.bytes(1, tag.as_bytes()).0);
        self.write(event(step).bytes(5, &summary.0))
    }

    fn write(&mut self, Message(event): Message) -> Result<()> {
        let checksum =
            |bytes| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
        let len = (event.len() as u64).to_le_bytes();
        let record = [&len[..], &checksum(&len), &event, &checksum(&event)].concat();
        self.file.write_all(&record).map_err(io_error("write", &self.path))
    }
}

#[track_caller]
fn on_host(op: &str, tensor: &Tensor) -> Tensor {
    tensor.expect_real(op);
    tensor.detach().to_device(&Device::cpu()).to_dtype(DType::F64)
}

fn wall_time() -> f64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn event(step: u64) -> Message {
    Message::default().double(1, wall_time()).integer(2, step)
}

/// A protocol buffer. Fields go by their numbers in TensorBoard's `event.proto`, `summary.proto` and
/// `histogram.proto`.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn double(self, field: u64, value: f64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2).varint(bytes.len() as u64).raw(bytes)
    }

    fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }

    fn varint(self, value: u64) -> Self {
        match value {
            ..0x80 => self.raw(&[value as u8]),
            _ => self.raw(&[value as u8 | 0x80]).varint(value >> 7),
        }
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}
