//! Follows a plan with one flush's run-time values.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::capture::Capture;
use super::graph::View;
use super::{Plan, Step, Written};
use crate::backend::{Buffer, Input, Pass, Source, Target};
use crate::ir::{Layout, Program};
use crate::tensor::array::Contents;
use crate::{Error, Result};

pub(super) struct Run<'a, 'jobs> {
    capture: &'a mut Capture<'jobs>,
    pass: &'a mut dyn Pass,
    /// The buffers of the steps after a commit, in order.
    reserved: VecDeque<Buffer>,
    /// The outputs that overwrite offered values, once those are given up, and the pass's
    /// submissions until then.
    heirs: Vec<Written>,
    submissions: usize,
    fault: Option<Error>,
    /// For a profile, the name of each kernel that the pass was given.
    labels: Option<Vec<String>>,
}

impl<'a, 'jobs> Run<'a, 'jobs> {
    pub fn new(
        capture: &'a mut Capture<'jobs>,
        pass: &'a mut dyn Pass,
        labels: Option<Vec<String>>,
    ) -> Self {
        Self {
            capture,
            pass,
            reserved: VecDeque::new(),
            heirs: Vec::new(),
            submissions: 0,
            fault: None,
            labels,
        }
    }

    /// Returns the first fault, and the labels.
    pub fn follow(mut self, plan: &Plan) -> (Option<Error>, Option<Vec<String>>) {
        for (index, step) in plan.steps.iter().enumerate() {
            if plan.commit == Some(index) {
                self.commit(&plan.steps[index..]);
            }
            if self.heirs.is_empty() && step.overwrites_offered(&self.capture.graph) {
                self.launch_apart(step);
            } else if let Err(error) = self.launch(step) {
                self.recover(step, error);
            }
            step.releases.iter().for_each(|&value| self.capture.slots[value] = None);
        }
        let finished = self.pass.finish();
        let contents = |value: usize, outcome: &Result<()>| {
            let source = self.capture.slots[value].clone().expect("the plan computes what is held");
            match source.and_then(|source| outcome.clone().map(|()| source)) {
                Ok(Source::Buffer(buffer)) => Contents::Ready(buffer),
                Ok(_) => unreachable!("a kernel writes memory"),
                Err(error) => Contents::Faulted(error),
            }
        };
        for &(value, original) in &plan.repeats.deliveries {
            self.capture.publish(value, contents(original, &finished));
        }
        if finished.is_err() {
            let is_untouched = self.pass.submissions() == self.submissions;
            for (heir, old) in self.heirs.iter().filter_map(|heir| Some((heir.value, heir.over?))) {
                self.capture
                    .publish(old, contents(heir, if is_untouched { &Ok(()) } else { &finished }));
            }
        }
        (self.fault.or(finished.err()), self.labels)
    }

    /// Gives up the offered values that the `last` steps overwrite, if nothing has failed or can.
    fn commit(&mut self, last: &[Step]) {
        let Capture { graph, slots, .. } = &*self.capture;
        if self.fault.is_some() || slots.iter().flatten().any(Result::is_err) {
            return;
        }
        let fresh =
            last.iter().flat_map(|step| &step.outputs).filter(|written| written.over.is_none());
        let reserved =
            fresh.map(|written| self.pass.allocate(graph.values[written.value].form.bytes()));
        let Ok(reserved) = reserved.collect() else { return };
        (self.reserved, self.submissions) = (reserved, self.pass.submissions());
        for &written in last.iter().flat_map(|step| &step.outputs) {
            if let Some(old) = written.over.filter(|&old| graph.values[old].is_offered()) {
                self.capture.publish(old, Contents::Taken);
                self.heirs.push(written);
            }
        }
    }

    fn launch(&mut self, step: &Step) -> Result<()> {
        let Capture { graph, slots, shifts, .. } = &mut *self.capture;
        let is_shifted = |view: &&View| view.shift > 0;
        let shifted = Vec::from_iter(step.inputs.iter().filter(is_shifted).map(|view| Layout {
            offset: view.layout.offset.wrapping_add(shifts[view.shift]),
            ..view.layout.clone()
        }));
        let (mut inputs, mut shifted) = (Vec::with_capacity(step.inputs.len()), shifted.iter());
        for view in &step.inputs {
            let source = match slots[view.value].as_ref().expect("the plan orders its steps") {
                Ok(source) => source,
                Err(error) => return Err(error.clone()),
            };
            let output = step.outputs.iter().position(|written| written.over == Some(view.value));
            inputs.push(Input {
                source: output.map_or_else(|| source.clone(), Source::Overwritten),
                dtype: graph.values[view.value].form.dtype,
                layout: if is_shifted(&view) {
                    shifted.next().expect("one for each")
                } else {
                    &view.layout
                },
            });
        }
        // No input is given up before the last thing that could fail for some outputs alone.
        let mut fresh = SmallVec::<[_; 4]>::new();
        for written in step.outputs.iter().filter(|written| written.over.is_none()) {
            let bytes = graph.values[written.value].form.bytes();
            fresh.push(self.reserved.pop_front().map_or_else(|| self.pass.allocate(bytes), Ok)?);
        }
        let mut fresh = fresh.into_iter();
        let target = |written: &Written| {
            let buffer = match written.over.and_then(|value| slots[value].take()) {
                Some(Ok(Source::Buffer(buffer))) => buffer,
                _ => fresh.next().expect("a buffer for each output"),
            };
            Target { buffer, output: &graph.values[written.value].form }
        };
        let mut targets: SmallVec<[_; 4]> = step.outputs.iter().map(target).collect();
        self.labels.iter_mut().for_each(|labels| labels.push(step.label(graph)));
        let outcome = self.pass.run(&step.kernel, &inputs, &mut targets);
        for (written, target) in step.outputs.iter().zip(targets) {
            slots[written.value] = Some(outcome.clone().map(|()| Source::Buffer(target.buffer)));
        }
        if let Err(error) = outcome {
            self.fault.get_or_insert(error);
        }
        Ok(())
    }

    /// A fault in one input, or one output too large, must not spread to the others by fusion.
    fn recover(&mut self, step: &Step, error: Error) {
        if step.outputs.len() > 1 && step.kernel.last_program().is_some() {
            return self.launch_apart(step);
        }
        step.outputs
            .iter()
            .for_each(|written| self.capture.slots[written.value] = Some(Err(error.clone())));
        self.fault.get_or_insert(error);
    }

    fn launch_apart(&mut self, step: &Step) {
        for output in 0..step.outputs.len() {
            let single = step.only(output);
            if let Err(error) = self.launch(&single) {
                self.recover(&single, error);
            }
        }
    }
}

impl Step {
    /// What it takes to compute one output, in a buffer of its own.
    fn only(&self, output: usize) -> Self {
        let program = self.kernel.last_program().expect("a program makes these outputs");
        let (part, within) = (output / program.outputs.len(), output % program.outputs.len());
        let own = self.operand_count();
        let first = own + part * program.input_count;
        let (program, kept) =
            Program::needed_for(&program.instructions, &[program.outputs[within]]);
        let inputs = (0..own).chain(kept.into_iter().map(|input| first + input));
        Self {
            kernel: self.kernel.ending_with(program),
            inputs: inputs.map(|input| self.inputs[input].clone()).collect(),
            outputs: [Written { over: None, ..self.outputs[output] }].into_iter().collect(),
            releases: Vec::new(),
            fuses: false,
        }
    }
}
