//! The text of shaders and their parameters. Nothing here needs a device.

mod aliases;
pub(super) mod elements;
mod library;
pub(super) mod params;
mod program;
mod reflection;
mod source;

pub(super) use self::elements::vec4_aligned;
pub(super) use self::params::{Array, Axes, ProgramWords, Strided, Uniform, params};
pub(super) use self::program::{Code, ProgramArgs, Width};
pub(crate) use self::reflection::entry_points;
pub(super) use self::source::{
    Arithmetic, FIRST_OUTPUT_BINDING, Header, MAX_AXES, Shader, Source, THREADS,
};
