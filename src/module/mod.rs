//! Modules, their parameters and buffers, and the trees of tensors that transforms take.

mod activations;
mod copy;
mod ext;
mod gradients;
mod param;
mod replace;
mod setting;
mod summary;
mod training_mode;
mod tree;
mod tuples;
mod visit;
mod weights;

pub(crate) use activations::is_captured;
pub use activations::{capture, expose};
pub(crate) use copy::clone_shared;
pub use ext::ModuleExt;
pub use gradients::to_dot;
pub(crate) use param::noting_reads;
pub use param::{Buffer, Param};
pub(crate) use replace::{Locks, replace_all, snapshot};
pub(crate) use setting::{Setting, settings};
pub use training_mode::TrainingMode;
pub use tree::Tree;
pub(crate) use tree::{Parts, check_match, part_sizes, with_leaves, zeroed};
pub use visit::{Module, Visitor};
pub(crate) use visit::{Stored, dotted, find_handles, stored_values};
pub(crate) use weights::Substitutes;
pub use weights::{Weights, with_weights};
