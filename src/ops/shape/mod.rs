//! Views, and ops that move values without changing them.

mod axes;
mod diagonal;
pub(super) mod join;
mod pad;
mod rearrange;
mod slice;
mod unfold;
pub(super) mod view;

pub use pad::PadMode;
pub use slice::Slice;
