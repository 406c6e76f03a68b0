//! Runs a plan with one flush's run-time values.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::capture::Capture;
use super::cse::Duplicates;
use super::graph::{Graph, View};
use super::{Plan, Step, StepOutput};
use crate::backend::{Buffer, Input, Pass, Source, StepCache, Target};
use crate::ir::{Layout, Program};
use crate::tensor::array::{Contents, Fault};
use crate::{Error, Result};

struct Run<'a, 'jobs> {
    graph: &'a Graph,
    capture: &'a mut Capture<'jobs>,
    pass: &'a mut dyn Pass,
    /// The buffers of the steps after a commit, in order.
    reserved: VecDeque<Buffer>,
    /// The outputs that overwrite donated values, once those are given up, and the pass's
    /// submissions until then.
    overwriters: Vec<StepOutput>,
    submissions: usize,
    fault: Option<Error>,
    /// For a profile, the name of each kernel that the pass was given.
    labels: Option<Vec<String>>,
}

/// Returns the first fault, and the labels.
pub(super) fn execute(
    Plan { graph, steps, caches, duplicates, commit, interests }: &mut Plan,
    capture: &mut Capture,
    pass: &mut dyn Pass,
    labels: Option<Vec<String>>,
) -> (Option<Error>, Option<Vec<String>>) {
    let (reserved, overwriters) = (VecDeque::new(), Vec::new());
    let mut run =
        Run { graph, capture, pass, reserved, overwriters, submissions: 0, fault: None, labels };
    let mut interests = interests.iter().peekable();
    for (index, (step, cache)) in steps.iter().zip(caches).enumerate() {
        if *commit == Some(index) {
            run.commit(&steps[index..]);
        }
        if run.overwriters.is_empty() && step.overwrites_donated(graph) {
            run.launch_separately(step);
        } else if let Err(error) = run.launch(step, cache) {
            run.recover(step, error);
        }
        while let Some((_, value, interest)) = interests.next_if(|own| own.0 == index) {
            if let Some(Ok(Source::Buffer(buffer))) = &run.capture.slots[*value] {
                let watch = interest.watch(run.pass, buffer, graph.values[*value].spec.bytes());
                run.capture.attach(*value, watch);
            }
        }
        step.releases.iter().for_each(|&value| run.capture.slots[value] = None);
    }
    run.finish(duplicates)
}

impl Run<'_, '_> {
    fn finish(self, duplicates: &Duplicates) -> (Option<Error>, Option<Vec<String>>) {
        let finished = self.pass.finish();
        let contents = |value: usize, outcome: &Result<()>| {
            let source = self.capture.slots[value].clone().expect("the plan computes what is held");
            match source.and_then(|source| outcome.clone().map(|()| source).map_err(Fault::new)) {
                Ok(Source::Buffer(buffer)) => Contents::Ready(buffer),
                Ok(_) => unreachable!("a kernel writes memory"),
                Err(error) => Contents::Faulted(error),
            }
        };
        // The old values first, since a thread that sees a new one fail turns to those.
        if finished.is_err() {
            let is_untouched = self.pass.submissions() == self.submissions;
            let outcome = if is_untouched { &Ok(()) } else { &finished };
            for written in &self.overwriters {
                let old = written.overwrites.expect("it overwrites a donated value");
                self.capture.publish(old, contents(written.value, outcome));
            }
        }
        for &(value, original) in &duplicates.results {
            self.capture.publish(value, contents(original, &finished));
        }
        (self.fault.or(finished.err()), self.labels)
    }

    /// Takes the buffers of the donated values that the `last` steps overwrite, but only if nothing has
    /// failed, and those steps have all their other buffers.
    fn commit(&mut self, last: &[Step]) {
        let (graph, slots) = (self.graph, &self.capture.slots);
        if self.fault.is_some() || slots.iter().flatten().any(Result::is_err) {
            return;
        }
        let outputs = || last.iter().flat_map(|step| &step.outputs);
        let fresh = outputs().filter(|written| written.overwrites.is_none());
        let reserved =
            fresh.map(|written| self.pass.allocate(graph.values[written.value].spec.bytes()));
        let Ok(reserved) = reserved.collect() else { return };
        (self.reserved, self.submissions) = (reserved, self.pass.submissions());
        for &written in outputs() {
            if let Some(old) = written.overwrites.filter(|&old| graph.values[old].is_donated()) {
                self.capture.publish(old, Contents::Taken);
                self.overwriters.push(written);
            }
        }
    }

    fn launch(&mut self, step: &Step, cache: &mut StepCache) -> Result<()> {
        let (graph, Capture { slots, shifts, .. }) = (self.graph, &mut *self.capture);
        let is_shifted = |view: &&View| view.shift > 0;
        let shifted = Vec::from_iter(step.inputs.iter().filter(is_shifted).map(|view| Layout {
            offset: view.layout.offset.wrapping_add(shifts[view.shift]),
            ..view.layout.clone()
        }));
        let (mut inputs, mut shifted) = (Vec::with_capacity(step.inputs.len()), shifted.iter());
        for view in &step.inputs {
            let slot = slots[view.value].as_ref().expect("the plan orders its steps");
            let source = slot.as_ref().map_err(|fault| Error::clone(fault))?;
            let value = &graph.values[view.value];
            let overwriters =
                if value.has_memory() && !value.is_held() { &step.outputs[..] } else { &[] };
            let output =
                overwriters.iter().position(|written| written.overwrites == Some(view.value));
            let source = output.map_or_else(|| source.clone(), Source::Overwritten);
            let layout = if is_shifted(&view) {
                shifted.next().expect("one for each")
            } else {
                &view.layout
            };
            inputs.push(Input { source, dtype: value.spec.dtype, layout });
        }
        // No input is given up before the last thing that could fail for some outputs alone.
        let mut fresh = SmallVec::<[_; 4]>::new();
        for written in step.outputs.iter().filter(|written| written.overwrites.is_none()) {
            let bytes = graph.values[written.value].spec.bytes();
            fresh.push(self.reserved.pop_front().map_or_else(|| self.pass.allocate(bytes), Ok)?);
        }
        let mut fresh = fresh.into_iter();
        let target = |written: &StepOutput| {
            let buffer = match written.overwrites.and_then(|value| slots[value].take()) {
                Some(Ok(Source::Buffer(buffer))) => buffer,
                _ => fresh.next().expect("a buffer for each output"),
            };
            Target { buffer, output: &graph.values[written.value].spec }
        };
        let mut targets = SmallVec::<[_; 4]>::with_capacity(step.outputs.len());
        step.outputs.iter().map(target).for_each(|target| targets.push(target));
        self.labels.iter_mut().for_each(|labels| labels.push(step.label(graph)));
        let outcome = self.pass.run(&step.kernel, &inputs, &mut targets, cache).map_err(Fault::new);
        for (written, target) in step.outputs.iter().zip(targets) {
            slots[written.value] = Some(outcome.clone().map(|()| Source::Buffer(target.buffer)));
        }
        if let Err(fault) = outcome {
            self.fault.get_or_insert(Fault::unwrap_or_clone(fault));
        }
        Ok(())
    }

    /// A fault in one input, or one output too large, must not spread to the others by fusion.
    fn recover(&mut self, step: &Step, error: Error) {
        if let Some(halves) = step.halves() {
            return halves.iter().for_each(|half| self.launch_or_recover(half));
        }
        if step.outputs.len() > 1 && step.kernel.last_program().is_some() {
            return self.launch_separately(step);
        }
        step.outputs.iter().for_each(|written| {
            self.capture.slots[written.value] = Some(Err(error.clone().into()))
        });
        self.fault.get_or_insert(error);
    }

    fn launch_or_recover(&mut self, step: &Step) {
        if let Err(error) = self.launch(step, &mut None) {
            self.recover(step, error);
        }
    }

    fn launch_separately(&mut self, step: &Step) {
        (0..step.outputs.len()).for_each(|output| self.launch_or_recover(&step.only(output)));
    }
}

impl Step {
    /// What it takes to compute one output, in a buffer of its own.
    fn only(&self, output: usize) -> Self {
        let outputs =
            [StepOutput { overwrites: None, ..self.outputs[output] }].into_iter().collect();
        let single =
            |kernel, inputs| Self { kernel, inputs, outputs, releases: Vec::new(), fuses: false };
        let Some(program) = self.kernel.last_program() else {
            return single(self.kernel.clone(), self.inputs.clone());
        };
        let (part, within) = (output / program.outputs.len(), output % program.outputs.len());
        let own = self.operand_count();
        let first = own + part * program.input_count;
        let (program, kept) =
            Program::needed_for(&program.instructions, &[program.outputs[within]]);
        let inputs = (0..own).chain(kept.into_iter().map(|input| first + input));
        let inputs = inputs.map(|input| self.inputs[input].clone()).collect();
        single(self.kernel.ending_with(program), inputs)
    }
}
