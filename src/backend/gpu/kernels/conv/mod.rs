//! The kernels of convolution and pooling.

mod fold;

pub(super) use self::fold::{FOLD_SUPPORT, fold};
