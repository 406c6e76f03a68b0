//! Filling a kernel's bindings, and running it.

use std::fmt;
use std::sync::Arc;

use crate::autograd::apply_without_rules;
use crate::ir::{EntryPoint, MAX_WORKGROUPS, Output, Scalar, StorageArray, Word, checked_count};
use crate::tensor::{Array, Location};
use crate::{DType, Number, Tensor};

const OP: &str = "a WGSL kernel";

/// One run of a kernel, from [`Shader::kernel`](super::Shader::kernel). Every binding that the kernel
/// uses must be filled. A name, a dtype or a size that does not fit it panics.
#[derive(Clone)]
#[must_use = "nothing happens until `run`"]
pub struct Launch {
    entry: Arc<EntryPoint>,
    inputs: Vec<Option<Tensor>>,
    outputs: Vec<Option<Output>>,
    /// The outputs, in the order that they were asked for.
    order: Vec<usize>,
    uniforms: Vec<Option<u32>>,
    threads: Option<[usize; 3]>,
}

impl Launch {
    pub(super) fn new(entry: Arc<EntryPoint>) -> Self {
        Self {
            inputs: vec![None; entry.inputs.len()],
            outputs: vec![None; entry.outputs.len()],
            order: Vec::new(),
            uniforms: vec![None; entry.uniforms.len()],
            threads: None,
            entry,
        }
    }

    /// Fills a `read` array. A view that is not row-major is copied first.
    #[track_caller]
    pub fn input(mut self, name: &str, tensor: &Tensor) -> Self {
        let names = self.entry.inputs.iter().map(|array| &array.name);
        let index = self.find("input", name, names, &self.inputs);
        self.expect_fit(&self.entry.inputs[index], &Output::new(tensor.dtype(), tensor.shape()));
        self.inputs[index] = Some(tensor.clone());
        self
    }

    /// Asks for a new tensor as a `read_write` array.
    #[track_caller]
    pub fn output(mut self, name: &str, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        let names = self.entry.outputs.iter().map(|array| &array.name);
        let index = self.find("output", name, names, &self.outputs);
        check_dtype!(
            dtype != DType::Bool,
            "{}: {name} cannot be bool, whose bytes must be 0 or 1; write integers, and compare them",
            self.entry
        );
        let output = Output::new(dtype, shape.as_ref());
        self.expect_fit(&self.entry.outputs[index], &output);
        self.outputs[index] = Some(output);
        self.order.push(index);
        self
    }

    /// Sets the uniform of this name, or that member of the uniform struct. A new value needs no new
    /// pipeline or plan.
    #[track_caller]
    pub fn uniform(mut self, name: &str, value: impl Number) -> Self {
        let names = self.entry.uniforms.iter().map(|own| &own.name);
        let index = self.find("uniform", name, names, &self.uniforms);
        let (word, value) = (self.entry.uniforms[index].word, value.scalar());
        self.uniforms[index] = match (word, value) {
            (Word::F32, _) => DType::F32.holds(value).then(|| value.to_f32().to_bits()),
            (Word::I32, Scalar::Int(value)) => i32::try_from(value).ok().map(i32::cast_unsigned),
            (Word::U32, Scalar::Int(value)) => u32::try_from(value).ok(),
            (_, Scalar::Float(_)) => None,
        };
        let (fits, entry, word) = (self.uniforms[index].is_some(), &self.entry, word.name());
        check_value!(fits, "{entry}: the uniform {name} is {word}, and cannot hold {value}");
        self
    }

    /// Launches at least this many threads along each of one to three dimensions, in at most 65,535
    /// workgroups along each. With workgroups of one dimension, the default is a thread for each
    /// element of the first output's array.
    #[track_caller]
    pub fn threads(self, threads: impl AsRef<[usize]>) -> Self {
        let (threads, entry) = (threads.as_ref(), &self.entry);
        let fits = (1..=3).contains(&threads.len());
        check_value!(fits, "{entry}: threads have one to three dimensions, not {threads:?}");
        let threads = std::array::from_fn(|axis| threads.get(axis).copied().unwrap_or(1));
        Self { threads: Some(threads), ..self }
    }

    /// Records the kernel on its inputs' GPU, and returns the outputs in the order that they were asked
    /// for. If the device refuses the kernel, reading them is an error.
    ///
    /// By itself a kernel has no derivative and no rule for `vmap`, and asking for one panics.
    #[track_caller]
    pub fn run<const OUTPUTS: usize>(self) -> [Tensor; OUTPUTS] {
        let entry = &self.entry;
        let inputs = self.filled(&self.inputs, entry.inputs.iter().map(|array| &array.name));
        let outputs = self.filled(&self.outputs, entry.outputs.iter().map(|array| &array.name));
        let uniforms = self.filled(&self.uniforms, entry.uniforms.iter().map(|own| &own.name));
        check_usage!(
            !inputs.is_empty() && !outputs.is_empty(),
            "{entry}: a kernel needs an output, and an input, whose device it runs on"
        );
        let count = outputs.len();
        check_usage!(count == OUTPUTS, "{entry}: it has {count} outputs, not {OUTPUTS}");
        for input in &inputs {
            self.expect_usable(input, &inputs[0]);
        }
        let is_empty = |shape: &[usize]| shape.contains(&0);
        let mut shapes =
            inputs.iter().map(Tensor::shape).chain(outputs.iter().map(|own| &*own.shape));
        check_shape!(
            outputs.iter().all(|output| is_empty(&output.shape)) || !shapes.any(is_empty),
            "{entry}: WGSL cannot bind an empty tensor"
        );
        let (workgroups, location) = (self.workgroups(&outputs), Location::caller());
        let (kernel, culprit) = (entry.clone(), entry.clone());
        let launch = move |inputs: &[Tensor]| {
            let arrays = Vec::from_iter(inputs.iter().map(|input| input.values(OP)));
            let results = Array::custom(&kernel, workgroups, (&arrays, &uniforms), &outputs);
            results.into_iter().map(Tensor::from).collect()
        };
        let refusal = move |rule: &str| {
            format!(
                "{culprit}, launched at {location}, has no {rule} rule, which this derivative needs; \
                 launch it inside a CustomOp that has one"
            )
        };
        let results = apply_without_rules(OP, &inputs, launch, refusal);
        std::array::from_fn(|index| results[self.order[index]].clone())
    }

    #[track_caller]
    fn find<'a, T>(
        &self,
        kind: &str,
        name: &str,
        names: impl Iterator<Item = &'a String>,
        filled: &[Option<T>],
    ) -> usize {
        let names = Vec::from_iter(names);
        let Some(index) = names.iter().position(|own| *own == name) else {
            mistake!(Value, "{}: it uses no {kind} named {name:?}, only {names:?}", self.entry);
        };
        check_usage!(filled[index].is_none(), "{}: {name} was given twice", self.entry);
        index
    }

    #[track_caller]
    fn filled<'a, T: Clone>(
        &self,
        given: &[Option<T>],
        names: impl Iterator<Item = &'a String>,
    ) -> Vec<T> {
        let missing =
            Vec::from_iter(names.zip(given).filter(|(_, own)| own.is_none()).map(|(name, _)| name));
        check_usage!(missing.is_empty(), "{}: nothing was given for {missing:?}", self.entry);
        given.iter().flatten().cloned().collect()
    }

    #[track_caller]
    fn expect_fit(&self, array: &StorageArray, tensor: &Output) {
        let (entry, StorageArray { name, word, stride, .. }) = (&self.entry, array);
        let Output { dtype, shape } = tensor;
        let (fits, word) = (word.stores(*dtype), word.name());
        check_dtype!(fits, "{entry}: {name} is an array of {word}, which cannot hold {dtype}");
        let is_countable = checked_count(shape).is_some();
        check_shape!(is_countable, "{entry}: shape {shape:?} has too many elements to address");
        let is_whole = tensor.bytes().next_multiple_of(4).is_multiple_of(*stride);
        check_shape!(is_whole, "{entry}: shape {shape:?} does not fill whole vectors of {name}");
    }

    #[track_caller]
    fn expect_usable(&self, input: &Tensor, first: &Tensor) {
        let (entry, device) = (&self.entry, input.device());
        check_device!(
            device.is_gpu(),
            "{entry}: WGSL needs a GPU, but got {input:?}; see Device::gpu"
        );
        let is_same = device == first.device();
        check_device!(is_same, "{entry}: the devices differ: {first:?} and {input:?}");
        check_usage!(
            !input.is_batched(),
            "{entry} has no rule for vmap; launch it inside a CustomOp that takes_batches"
        );
    }

    #[track_caller]
    fn workgroups(&self, outputs: &[Output]) -> [usize; 3] {
        let (entry, first) = (&self.entry, self.order[0]);
        let elements = outputs[first].bytes().div_ceil(entry.outputs[first].stride);
        check_usage!(
            self.threads.is_some() || entry.workgroup_size[1..] == [1, 1],
            "{entry}: its workgroups are {:?}, so say how many threads each dimension needs",
            entry.workgroup_size
        );
        let threads = self.threads.unwrap_or([elements, 1, 1]);
        let workgroups =
            std::array::from_fn(|axis| threads[axis].div_ceil(entry.workgroup_size[axis]));
        check_value!(
            workgroups.iter().all(|&count| count <= MAX_WORKGROUPS),
            "{entry}: {threads:?} threads take {workgroups:?} workgroups, and the limit is \
             {MAX_WORKGROUPS} along each dimension; ask for fewer threads, and let each loop"
        );
        workgroups
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch({})", self.entry)
    }
}
