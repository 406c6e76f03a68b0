//! Files of tensors, checkpoints, and TensorBoard's events.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyList;
use tapegrad::io::{
    self, Checkpoint, LoadOptions, Safetensors, StateVisitor, Stateful, SummaryWriter,
};
use tapegrad::{DType, Device, Generator, Tensor};

use crate::argument::{Bytes, Configure, arguments, mismatch};
use crate::call::interruptibly;
use crate::callback::Callback;
use crate::failure::Result;
use crate::handle::{Held, hold};
use crate::modules::Parts;
use crate::operand::Operand;
use crate::optim::Shared;
use crate::output::{Output, Value};

/// A part of a checkpoint.
enum Saved {
    Module(Parts),
    Generator(Generator),
    State(Shared),
    Plain(Operand),
}

arguments! {
    Saved: "object", |object| {
        if object.is_instance_of::<PyList>() {
            return Parts::convert(object).map(Saved::Module);
        }
        let generator = Held::<Generator>::convert(object).map(|own| Saved::Generator(own.clone()));
        generator.or_else(|_| Shared::convert(object).map(Saved::State)).or_else(|_| match Operand::convert(object)? {
            Operand::Complex(_) => Err(mismatch()),
            plain => Ok(Saved::Plain(plain)),
        })
    };
}

struct Unlocked<'a>(&'a mut dyn Stateful);

impl Stateful for Unlocked<'_> {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        self.0.visit_state(state);
    }
}

impl Stateful for Parts {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.module("", self);
    }
}

/// Calls `action` with the checkpoint of `parts`, and returns its result with the numbers and
/// tensors afterwards.
fn with_checkpoint<R>(
    mut parts: Vec<(String, Saved)>,
    action: impl FnOnce(&mut Checkpoint) -> tapegrad::Result<R>,
) -> Result<(R, Vec<Value>)> {
    let result = {
        let (mut locked, mut states) = (Vec::new(), Vec::<(&str, Unlocked)>::new());
        for (name, part) in &mut parts {
            let state: &mut dyn Stateful = match part {
                Saved::Module(module) => module,
                Saved::Generator(generator) => generator,
                Saved::Plain(Operand::Tensor(tensor)) => tensor,
                Saved::Plain(Operand::Bool(value)) => value,
                Saved::Plain(Operand::Int(value)) => value,
                Saved::Plain(Operand::Float(value)) => value,
                Saved::Plain(Operand::Complex(_)) => unreachable!("it was refused"),
                Saved::State(shared) => {
                    locked.push((&**name, shared.exclusive()?));
                    continue;
                }
            };
            states.push((name, Unlocked(state)));
        }
        let mut checkpoint = Checkpoint::new();
        for (name, state) in &mut states {
            checkpoint = checkpoint.part(name, state);
        }
        for (name, state) in &mut locked {
            checkpoint = checkpoint.part(name, &mut **state);
        }
        action(&mut checkpoint)?
    };
    let plain = |(_, part)| match part {
        Saved::Plain(Operand::Tensor(tensor)) => tensor.into_value(),
        Saved::Plain(Operand::Bool(value)) => value.into_value(),
        Saved::Plain(Operand::Int(value)) => value.into_value(),
        Saved::Plain(Operand::Float(value)) => value.into_value(),
        _ => Value::None,
    };
    Ok((result, parts.into_iter().map(plain).collect()))
}

type Writer = Held<Mutex<SummaryWriter>>;

functions! { PRIMITIVES:
    fn save_tensors(path: PathBuf, tensors: Vec<(String, Tensor)>) -> () {
        let is_npz = path.extension().is_some_and(|extension| extension == "npz");
        interruptibly(
            || if is_npz { io::save_npz(path, tensors) } else { io::save(path, tensors) },
        )?
    }

    fn load_tensors(path: PathBuf, dtype: Option<DType>, device: Device) -> Vec<(String, Tensor)> {
        Vec::from_iter(
            dtype.map_or_else(
                || io::load(&path, &device),
                |dtype| io::load_as(&path, dtype, &device),
            )?,
        )
    }

    fn save_module(module: Parts, path: PathBuf) -> () { module.save_safetensors(path)? }

    /// The names that the file lacks, and those that the module does.
    fn load_module(
        module: Parts, path: PathBuf, is_strict: bool, rename: Option<Callback>,
    ) -> (Vec<String>, Vec<String>) {
        let options = LoadOptions::new().allow_missing(!is_strict).allow_unused(!is_strict).given(
            rename,
            |own, rename| {
                let asked = rename.clone();
                let own = own
                    .skip(move |name| asked.call::<Option<String>>((name.to_string(),)).is_none());
                own.rename(move |name| rename.call((name.to_string(),)))
            },
        );
        let report = module.load_safetensors_with(path, &options)?;
        (report.missing, report.unused)
    }

    fn save_checkpoint(parts: Vec<(String, Saved)>, path: PathBuf) -> () {
        with_checkpoint(parts, |own| own.save(path))?.0
    }

    /// Each part's new value, if it is a number or a tensor.
    fn load_checkpoint(parts: Vec<(String, Saved)>, path: PathBuf, is_strict: bool) -> Vec<Value> {
        with_checkpoint(parts, |own| if is_strict { own.load(path) } else { own.load_parts(path) })?
            .1
    }

    fn checkpoint_bytes(parts: Vec<(String, Saved)>) -> Bytes {
        Bytes(with_checkpoint(parts, |own| own.to_bytes())?.0)
    }

    fn load_checkpoint_bytes(parts: Vec<(String, Saved)>, bytes: Bytes) -> Vec<Value> {
        with_checkpoint(parts, |own| own.load_bytes(&bytes.0))?.1
    }

    fn summary_writer(folder: PathBuf) -> Writer { hold(Mutex::new(SummaryWriter::new(folder)?)) }
    fn add_scalar(writer: Writer, tag: String, value: f64, step: u64) -> () {
        writer.exclusive()?.add_scalar(&tag, value, step)?
    }
    fn add_image(writer: Writer, tag: String, image: Tensor, step: u64) -> () {
        writer.exclusive()?.add_image(&tag, &image, step)?
    }

    fn add_histogram(writer: Writer, tag: String, values: Tensor, step: u64) -> () {
        writer.exclusive()?.add_histogram(&tag, &values, step)?
    }
}
