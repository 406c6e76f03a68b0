//! A safetensors file, as plain tensors and as the checkpoint of a run.

use std::fs;
use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use tapegrad::data::Batcher;
use tapegrad::io::{self, Checkpoint};
use tapegrad::optim::{AdamW, Lbfgs, LossScaler, Schedule, WeightAverage};
use tapegrad::{nn, prelude::*};

use super::{expect_clear, framed};

const DTYPES: [Dtype; 8] = {
    use Dtype::*;
    [F32, F64, F16, BF16, I32, I64, U8, BOOL]
};

struct Run {
    model: (Param, nn::Dropout),
    adam: AdamW,
    lbfgs: Lbfgs,
    scaler: LossScaler,
    schedule: Schedule,
    average: WeightAverage<Param>,
    batches: Batcher<f64>,
    count: u32,
}

impl Run {
    fn new() -> Self {
        let rng = &Generator::new(0, &Device::cpu());
        let model = (Param::new(Tensor::ones([2], rng.device())), nn::Dropout::new(0.5, rng));
        Self {
            adam: AdamW::new(&model, 0.1),
            lbfgs: Lbfgs::new(&model, 0.1).history_size(1).max_iter(2),
            scaler: LossScaler::new(rng.device()),
            schedule: Schedule::cosine(0.1, 10).warm_up(2),
            average: WeightAverage::exponential(&model.0, 0.9),
            batches: Batcher::new(5, 2, |batch| batch.indices[0] as f64).shuffle(1).prefetch(0),
            count: 0,
            model,
        }
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new()
            .module("m", &self.model)
            .part("adam", &mut self.adam)
            .part("lbfgs", &mut self.lbfgs)
            .part("scaler", &mut self.scaler)
            .part("lr", &mut self.schedule)
            .part("mean", &mut self.average)
            .part("data", &mut self.batches)
            .part("count", &mut self.count)
    }

    fn saved(&mut self, path: &Path) -> Vec<u8> {
        self.checkpoint().save(path).unwrap();
        fs::read(path).unwrap()
    }

    fn step(&mut self) {
        let (weight, dropout) = &self.model;
        let loss = (dropout.forward(&weight.value()) - self.batches.next_batch()).square().sum(..);
        self.adam.step(&self.scaler.backward(&loss));
        self.adam.set_lr(self.schedule.next_lr());
        // It may refuse a loss that is not finite.
        _ = self.lbfgs.step(|| weight.value().pow(4).sum(..));
        self.average.update();
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut run) = (&folder.path().join("run"), Run::new());
    let mut files = vec![run.saved(path)];
    run.step();
    files.push(run.saved(path));
    let x = Tensor::arange(0, 6, 1, &Device::cpu()).reshape([2, 3]);
    let (half, empty) = (x.to_dtype(DType::BF16), x.narrow(0, 0, 0));
    io::save(path, [("flags", x.gt(2)), ("half", half), ("empty", empty)]).unwrap();
    files.push(fs::read(path).unwrap());
    let unframed = |file: &Vec<u8>| {
        let end = 8 + SafeTensors::read_metadata(file).unwrap().0;
        [&file[8..end], b"\n", &file[end..]].concat()
    };
    files.iter().flat_map(|file| [file.clone(), unframed(file)]).collect()
}

pub fn check(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let [path, copy] = &["input", "copy"].map(|name| folder.path().join(name));
    let file = framed(input, |len| (len as u64).to_le_bytes().into());
    fs::write(path, &file).unwrap();
    let holds_tensors = check_tensors(&file, path, copy);

    let mut run = Run::new();
    let before = run.saved(copy);
    if let Err(refusal) = run.checkpoint().load(path) {
        expect_clear(&refusal, path);
        assert!(run.saved(copy) == before, "a refused load changed the run");
        return holds_tensors;
    }
    // A run that is accepted survives a round trip, and can go on.
    let (loaded, mut twin) = (run.saved(copy), Run::new());
    twin.checkpoint().load(copy).unwrap();
    assert!(holds_tensors && twin.saved(copy) == loaded);
    run.step();
    run.saved(copy);
    true
}

/// `io::load` must take what the `safetensors` crate takes, and a save must give that back.
fn check_tensors(file: &[u8], path: &Path, copy: &Path) -> bool {
    let loaded = io::load(path, &Device::cpu()).inspect_err(|why| expect_clear(why, path));
    let reference = SafeTensors::deserialize(file);
    let loaded = match loaded {
        Ok(loaded) => loaded,
        Err(refusal) => {
            // The format has more dtypes than we do, and empty tensors with any other sizes.
            let is_ordinary = |all: SafeTensors| {
                all.iter().all(|(_, x)| DTYPES.contains(&x.dtype()) && !x.data().is_empty())
            };
            assert!(!reference.is_ok_and(is_ordinary), "a valid file is refused: {refusal}");
            return false;
        }
    };
    // Other formats have their own check.
    if file.starts_with(b"PK") || file.starts_with(b"\x80\x02") {
        return true;
    }
    io::save(copy, &loaded).unwrap();
    let again = fs::read(copy).unwrap();
    let (reference, again) = (reference.unwrap(), SafeTensors::deserialize(&again).unwrap());
    assert_eq!(again.len(), reference.len());
    // The others are widened.
    for (name, theirs) in reference.iter().filter(|(_, own)| DTYPES.contains(&own.dtype())) {
        let ours = again.tensor(name).unwrap();
        let top = if theirs.dtype() == Dtype::BOOL { 1 } else { u8::MAX };
        assert_eq!((ours.dtype(), ours.shape()), (theirs.dtype(), theirs.shape()));
        assert!(ours.data().iter().copied().eq(theirs.data().iter().map(|&byte| byte.min(top))));
    }
    true
}
