//! What is checked. The sizes are the least that reach each route, with a partial tile on every side.

use tapegrad::prelude::*;
use tapegrad::wgsl::Shader;
use tapegrad::{AttentionOptions, ConvOptions, Interpolation, PoolOptions, fft, linalg, nn, optim};

use crate::check::{Check, Inputs, Tolerance};

const F32: Tolerance = Tolerance::OfLargest(1e-5);
/// A few roundings to f16, each of up to 5e-4.
const F16: Tolerance = Tolerance::OfLargest(3e-3);
const BF16: Tolerance = Tolerance::OfLargest(2.4e-2);
const EXACT: Tolerance = Tolerance::EXACT;

/// Those that are slowest to compile come first.
pub const ALL: &[Check] = &[
    Check::new("attention: F32", F32, |x| attention(x, Precision::F32)),
    Check::new("attention: Mixed", F16, |x| attention(x, Precision::Mixed)),
    Check::new("attention: Fast", F16, |x| attention(x, Precision::Fast)).for_tensor_cores(),
    Check::new("attention: MixedBf16", BF16, |x| attention(x, Precision::MixedBf16)),
    Check::new("attention: options, and a few queries", F32, attention_options),
    Check::new("gemm: Strict", F32, |x| large_matmul(x, Precision::Strict)),
    Check::new("gemm: F32", F32, |x| large_matmul(x, Precision::F32)).for_tensor_cores(),
    Check::new("gemm: Fast", F16, |x| large_matmul(x, Precision::Fast)).for_tensor_cores(),
    Check::new("gemm: Mixed", F16, |x| large_matmul(x, Precision::Mixed)),
    Check::new("gemm: MixedBf16", BF16, |x| large_matmul(x, Precision::MixedBf16)),
    Check::new("gemm: vectors, small and deep", F32, other_matmuls),
    Check::new("projections: a decoder's single tokens", F32, decoding),
    Check::new("conv: F32", F32, |x| wide_convolution(x, Precision::F32)),
    Check::new("conv: Fast", F16, |x| wide_convolution(x, Precision::Fast)).for_tensor_cores(),
    Check::new("conv: Mixed", F16, |x| wide_convolution(x, Precision::Mixed)),
    Check::new("conv: depthwise and thin", F32, thin_convolutions),
    Check::new("pool: pooling and resizing", F32, pooling),
    Check::new("grid_sample: with both gradients", F32, grid_sampling),
    Check::new("ctc: of unequal lengths", F32, ctc),
    Check::new("statistics: var, BatchNorm and GroupNorm", F32, statistics),
    Check::new("recurrence: Lstm and Gru", F32, recurrence),
    Check::new("linalg: Cholesky, LU and triangular solves", F32, linear_systems),
    Check::new("linalg: QR, eigh and svd", F32, spectra),
    Check::new("fft: every radix, and a prime", F32, transforms),
    Check::new("elementwise: functions", F32, functions),
    Check::new("elementwise: f16 and bf16", EXACT, halves),
    Check::new("elementwise: i64", EXACT, integers),
    Check::new("elementwise: infinity and NaN", Tolerance::OfEach(1e-5), special_values),
    Check::new("reduce: short and long runs", F32, reductions),
    Check::new("softmax: with cross-entropy", F32, softmax),
    Check::new("norm: RMSNorm and LayerNorm", F32, norms),
    Check::new("index: joins, updates, scatters and counts", F32, indexing),
    Check::new("scan: cumsum", F32, |x| {
        x.with_gradients([&[40, 1900]], |[x]| x.cumsum(0).cumsum(1))
    }),
    Check::new("sort: with ties and NaN, and one rank", EXACT, sorting),
    Check::new("random: uniform, normal, integer and dropout", F32, draws),
    Check::new("amax: the loss scaler, with AdamW", F32, scaled_steps),
    Check::new("custom: a user's WGSL", F32, custom_kernel),
];

/// Causal and masked, with two heads of queries to one of keys.
fn attention(inputs: &Inputs, precision: Precision) -> Vec<Tensor> {
    let is_padding = inputs.randint(0, 5, [2, 83]).eq(0);
    let options = AttentionOptions::new().causal(true).key_padding_mask(&is_padding);
    // A software adapter is slow to compile for larger heads.
    let size = if inputs.is_software { 8 } else { 24 };
    // Only this much work takes the split route.
    let heads = if inputs.is_software || precision != Precision::F32 { 1 } else { 80 };
    let [of_queries, of_keys] = [2 * heads, heads].map(|heads| [2, heads, 83, size]);
    inputs.with_gradients([&of_queries, &of_keys, &of_keys], |[q, k, v]| {
        with_precision(precision, || q.scaled_dot_product_attention(k, v, &options))
    })
}

fn attention_options(inputs: &Inputs) -> Vec<Tensor> {
    let options =
        AttentionOptions::new().dropout(0.2, &Generator::new(7, &inputs.device)).soft_cap(3.0);
    let packed = options.clone().sliding_window(40).documents(&inputs.randint(0, 30, [83]).eq(0));
    let mut results = inputs.with_gradients([&[2, 83, 8], &[83, 83]], |[x, bias]| {
        x.scaled_dot_product_attention(x, x, &packed.clone().bias(bias))
    });
    let (queries, keys) = (inputs.randn([6, 1, 8]), inputs.randn([2, 600, 8]));
    results.push(queries.scaled_dot_product_attention(&keys, &keys, &options));
    results
}

fn decoding(inputs: &Inputs) -> Vec<Tensor> {
    let logits = |kind| {
        let config = format!(
            r#"{{"model_type": "{kind}", "vocab_size": 70, "hidden_size": 72, "intermediate_size": 100,
                "num_hidden_layers": 1, "num_attention_heads": 2}}"#
        );
        let model = nn::CausalLm::from_config(&config, &Generator::new(7, &inputs.device))
            .expect("it is valid");
        model.eval();
        no_grad(|| model.forward(&inputs.randint(0, 70, [2, 1])))
    };
    ["gpt2", "llama"].map(logits).into()
}

/// Large enough for tensor cores, and with an epilogue.
fn large_matmul(inputs: &Inputs, precision: Precision) -> Vec<Tensor> {
    let side = if inputs.is_software { 200 } else { 808 };
    let [m, k, n] = [side, side + 16, side + 32];
    let linear = |[x, weight, bias]: &[Tensor; 3]| {
        with_precision(precision, || x.linear(weight, Some(bias)))
    };
    let mut results = inputs.with_gradients([&[m, k], &[n, k], &[n]], linear);
    // The split route leaves such rows to its fallback.
    let mut rows = vec![0.5; m * k];
    (rows[3 * k], rows[70 * k + 5]) = (f32::NAN, f32::INFINITY);
    let x = Tensor::from_slice(&rows, [m, k], &inputs.device);
    results.push(linear(&[x, inputs.randn([n, k]), inputs.randn([n])]));
    results
}

fn other_matmuls(inputs: &Inputs) -> Vec<Tensor> {
    let mut results = inputs.with_gradients([&[2, 300], &[300, 70]], |[a, b]| a.matmul(b));
    results.push(inputs.randn([2, 300]).matmul(&inputs.randn([300, 7])));
    results.push(inputs.randn([3, 37, 45]).matmul(&inputs.randn([45, 50])).relu());
    results.push(inputs.randn([20, 20_000]).matmul(&inputs.randn([20_000, 24])));
    results
}

fn wide_convolution(inputs: &Inputs, precision: Precision) -> Vec<Tensor> {
    let (options, batch) = (ConvOptions::new().padding(1), if inputs.is_software { 1 } else { 40 });
    inputs.with_gradients([&[batch, 44, 27, 25], &[56, 44, 3, 3]], |[x, weight]| {
        with_precision(precision, || x.conv2d(weight, None, &options))
    })
}

fn thin_convolutions(inputs: &Inputs) -> Vec<Tensor> {
    let depthwise = ConvOptions::new().padding(1).groups(4);
    inputs.with_gradients([&[2, 3, 10, 9], &[4, 3, 1, 2], &[4, 1, 3, 3]], |[x, first, second]| {
        x.conv2d(first, None, &ConvOptions::new().stride([1, 2])).conv2d(second, None, &depthwise)
    })
}

fn pooling(inputs: &Inputs) -> Vec<Tensor> {
    inputs.with_gradients([&[2, 11, 13, 4]], |[x]| {
        let x = x.movedim(3, 1).max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        x.interpolate([9, 10], Interpolation::Bilinear).avg_pool2d(2)
    })
}

fn grid_sampling(inputs: &Inputs) -> Vec<Tensor> {
    inputs.with_gradients([&[2, 3, 5, 7], &[2, 11, 13, 2]], |[x, grid]| {
        x.grid_sample(grid, Interpolation::Bilinear)
    })
}

fn ctc(inputs: &Inputs) -> Vec<Tensor> {
    let (targets, steps, lengths) =
        (inputs.randint(1, 5, [3, 4]), inputs.randint(8, 13, [3]), inputs.randint(0, 5, [3]));
    inputs.with_gradients([&[12, 3, 5]], |[x]| {
        nn::ctc_loss(&x.log_softmax(2), &targets, &steps, &lengths)
    })
}

fn statistics(inputs: &Inputs) -> Vec<Tensor> {
    let (of_batch, of_groups) =
        (nn::BatchNorm::new(8, &inputs.device), nn::GroupNorm::new(2, 8, &inputs.device));
    let mut results = inputs.with_gradients([&[3, 701, 8]], |[x]| {
        of_groups.forward(&of_batch.forward(&x.movedim(2, 1)).tanh())
    });
    results.push((inputs.randn([5, 1001]) * 1e25).std(1, 1));
    results
}

fn recurrence(inputs: &Inputs) -> Vec<Tensor> {
    let (options, rng) = (&nn::RnnOptions::new(), &Generator::new(7, &inputs.device));
    let (lstm, gru) = (nn::Lstm::new(8, 20, options, rng), nn::Gru::new(20, 20, options, rng));
    inputs.with_gradients([&[4, 15, 8]], |[x]| gru.forward(&lstm.forward(x, None).0, None).0)
}

fn linear_systems(inputs: &Inputs) -> Vec<Tensor> {
    let (x, b) = (inputs.randn([2, 70, 70]), inputs.randn([2, 70, 600]));
    let a = &x + x.transpose(1, 2) + 60 * Tensor::eye(70, &inputs.device);
    let lower = linalg::cholesky(&a);
    vec![linalg::cholesky_solve(&b, &lower), linalg::solve(&a.roll(1, 1), &b.select(2, 0)), lower]
}

/// Vectors are compared through what they rebuild, since those of close values are ill-conditioned.
fn spectra(inputs: &Inputs) -> Vec<Tensor> {
    let x = inputs.randn([3, 400, 11]);
    let ((q, r), (u, s, vh), (values, v)) =
        (linalg::qr(&x), linalg::svd(&x), linalg::eigh(&x.narrow(1, 0, 11)));
    let rebuilt =
        [(&u * s.unsqueeze(1)).matmul(&vh), (&v * values.unsqueeze(1)).matmul(&v.transpose(1, 2))];
    [q, r, s, values].into_iter().chain(rebuilt).collect()
}

fn transforms(inputs: &Inputs) -> Vec<Tensor> {
    let x = inputs.randn([3, 210, 64]);
    let spectrum = fft::rfft2(&x);
    let prime = fft::fft(&x.narrow(2, 0, 13), 2);
    vec![spectrum.view_as_real(), fft::irfft2(&spectrum.square(), [210, 64]), prime.view_as_real()]
}

fn functions(inputs: &Inputs) -> Vec<Tensor> {
    let x = inputs.randn([1001]) * 3;
    let positive = x.abs() + 0.5;
    let mut results = vec![x.exp(), x.tanh(), x.erf(), (&x * 1000).sin(), x.cos(), x.atan()];
    results.extend([positive.log(), positive.sqrt(), positive.lgamma(), positive.pow(&x)]);
    // With a transposed operand, and a broadcast one.
    results.extend(inputs.with_gradients([&[70, 45], &[45, 70], &[45]], |[a, b, c]| {
        (a * b.t()).gelu() / (c.sigmoid() + 1)
    }));
    results
}

/// Rounding, from values that vanish in f16 to those that overflow it.
fn halves(inputs: &Inputs) -> Vec<Tensor> {
    let decades = Vec::from_iter((-9..6).map(|exponent| 10f32.powi(exponent)));
    let x = inputs.randn([67, 15]) * Tensor::from_slice(&decades, [15], &inputs.device);
    let in_dtype = |dtype| {
        let rounded = x.to_dtype(dtype);
        [(&rounded * 3).to_dtype(DType::F32), rounded.t().contiguous(), rounded]
    };
    [DType::F16, DType::BF16].into_iter().flat_map(in_dtype).collect()
}

fn integers(inputs: &Inputs) -> Vec<Tensor> {
    let large = inputs.randint(-(1 << 40), 1 << 40, [1001]);
    let small = inputs.randint(1, 1 << 20, [1001]);
    let mut results = vec![&large * &small - &large, large.floor_divide(&small)];
    results.extend([large.remainder(&small), large.lt(&small), large.sum(..)]);
    results
}

/// Compilers may assume that these never occur.
fn special_values(inputs: &Inputs) -> Vec<Tensor> {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let rows = [[nan, 1.0, -2.0], [inf, 0.0, 3e38], [-inf, 0.5, 2.0], [-inf, inf, 1e-30]];
    let x = Tensor::from_slice(rows.as_flattened(), [4, 3], &inputs.device);
    let mut results = vec![x.isnan(), x.isfinite(), x.eq(&x), x.lt(inf), x.relu(), &x * 0.0];
    results.extend([x.exp(), x.log(), x.sqrt(), x.tanh(), x.reciprocal(), x.to_dtype(DType::F16)]);
    results.extend([x.max(1), x.sum(1), x.softmax(1)]);
    results
}

fn reductions(inputs: &Inputs) -> Vec<Tensor> {
    let (long, table) = (inputs.randn([300_001]), inputs.randn([67, 131]));
    let mut results = vec![long.square().mean(..), long.max(..), table.sum(0), table.argmax(1)];
    results.extend(inputs.with_gradients([&[67, 131]], |[x]| x.norm(2.0, 1)));
    results
}

fn softmax(inputs: &Inputs) -> Vec<Tensor> {
    let labels = inputs.randint(0, 1003, [37]);
    let mut results = inputs.with_gradients([&[37, 1003]], |[x]| x.softmax(1));
    results.extend(inputs.with_gradients([&[37, 1003]], |[x]| nn::cross_entropy(x, &labels)));
    results
}

fn norms(inputs: &Inputs) -> Vec<Tensor> {
    inputs.with_gradients([&[67, 260], &[260], &[260]], |[x, weight, bias]| {
        x.layer_norm(Some(weight), Some(bias), 1e-5).rms_norm(Some(weight), 1e-5)
    })
}

/// The gradient of a lookup in a table is a scatter.
fn indexing(inputs: &Inputs) -> Vec<Tensor> {
    let rows = inputs.randint(0, 1030, [1500]);
    let mut results = inputs.with_gradients([&[1030, 512]], |[table]| table.index_select(0, &rows));
    results.extend(inputs.with_gradients([&[5, 7], &[5, 3]], |[a, b]| {
        Tensor::cat(&[a, b], 1).slice_assign(s![.., 2..5], b).unfold(1, 3, 2)
    }));
    results.push(rows.bincount(1030));
    results
}

fn sorting(inputs: &Inputs) -> Vec<Tensor> {
    let x = inputs.randint(-50, 50, [3, 4500]).to_dtype(DType::F32);
    let x = x.masked_fill(&x.eq(7), f32::NAN);
    let sorted = [
        x.sort(1, false),
        x.narrow(1, 0, 300).sort(1, true),
        x.topk(60, 1, false),
        x.kthvalue(2000, 1),
    ];
    sorted.into_iter().flat_map(<[_; 2]>::from).collect()
}

fn draws(inputs: &Inputs) -> Vec<Tensor> {
    let rng = &Generator::new(7, &inputs.device);
    let uniform = Tensor::rand([1001], rng);
    vec![
        uniform.dropout(0.3, rng),
        uniform,
        Tensor::randn([1001], rng),
        Tensor::randint(0, 99, [1001], rng),
    ]
}

/// A good step, then two that must be skipped.
fn scaled_steps(inputs: &Inputs) -> Vec<Tensor> {
    let model = [Param::new(inputs.randn([1001]))];
    let mut optimizer = optim::AdamW::new(&model, 0.1);
    let mut scaler = optim::LossScaler::new(&inputs.device);
    for corner in [1.0, f32::INFINITY, f32::NAN] {
        let mut factors = [0.5; 1001];
        factors[1000] = corner;
        let factors = Tensor::from_slice(&factors, [1001], &inputs.device);
        optimizer.step(&scaler.backward(&(model[0].value() * factors).sum(..)));
    }
    vec![model[0].value(), scaler.scale(), scaler.skipped_steps()]
}

fn custom_kernel(inputs: &Inputs) -> Vec<Tensor> {
    let x = inputs.randn([1001]);
    if !inputs.device.is_gpu() {
        return vec![x.flip(0) * 2.5];
    }
    let shader = Shader::new("reverse.wgsl", include_str!("reverse.wgsl")).expect("it is valid");
    let launch = shader.kernel("reverse").uniform("factor", 2.5).input("x", &x);
    launch.output("result", x.shape(), DType::F32).threads([x.numel()]).run::<1>().into()
}
