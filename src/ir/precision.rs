//! The arithmetic of products.

/// The arithmetic that matmuls, convolutions and attention may use. Set it with [`with_precision`](crate::with_precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// f32 multiply-adds only: the reference.
    Strict,
    /// Any route whose error is that of f32. Large matmuls use tensor cores, on values split into two f16.
    #[default]
    F32,
    /// Operands are scaled into range and rounded to f16, and summed in f32, where the device has
    /// tensor cores and the matmul is large enough to gain. About as accurate as TF32.
    Fast,
    /// As under PyTorch's `autocast`: matmuls, convolutions and attention round f32 to f16, sum in f32
    /// and give f16, while norms, softmax and losses give f32. Weights and their gradients stay f32,
    /// and f64 and bf16 are left alone. Train with a [`LossScaler`](crate::optim::LossScaler).
    Mixed,
}
