//! How a matmul gets an operand's values. `loader.wgsl` has the other half of the interface.

use std::any::Any;
use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use crate::backend::gpu::runtime::GpuBuffer;
use crate::backend::gpu::shader::{Source, Uniform};
use crate::ir::DType;

/// What a route loads at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Element,
    Vec4,
    /// Eight halves, for the tensor cores.
    Vec8,
}

/// The source of A or of B, by `outer` (a row of A, or a column of B) and `k`.
pub trait Loader {
    fn dtype(&self) -> DType;

    /// Whether values that are neighbours along k, rather than along `outer`, are best loaded together.
    fn is_k_major(&self) -> bool;

    /// Whether it serves [`Access::Vec8`]. If not, it is packed before the tensor cores read it.
    fn has_vec8(&self) -> bool;

    fn bind(&self, access: Access) -> BoundLoader<'_>;
}

/// A loader's compile-time choices, which are part of the shader's key.
pub trait LoaderShader: Hash + Eq + Send + 'static {
    type Params: Uniform;

    /// What `loader.wgsl` asks for, with `NAME` for the operand's.
    fn wgsl(&self) -> String;
}

/// One loader's part of a dispatch.
pub struct BoundLoader<'a> {
    shader: Box<dyn AnyLoaderShader>,
    words: Vec<u32>,
    buffers: SmallVec<[&'a GpuBuffer; 1]>,
}

impl<'a> BoundLoader<'a> {
    pub fn new<S: LoaderShader>(shader: S, params: S::Params, buffers: &[&'a GpuBuffer]) -> Self {
        Self { shader: Box::new(shader), words: params.to_words(), buffers: buffers.into() }
    }
}

/// The loaders' part of a shader's key.
#[derive(PartialEq, Eq, Hash)]
pub struct Loaders {
    shaders: [Box<dyn AnyLoaderShader>; 2],
    access: Access,
    is_k_major: [bool; 2],
    buffer_counts: [usize; 2],
}

impl Loaders {
    /// With the parameters of A and of B. Their buffers are added to `inputs`.
    pub fn bind<'a>(
        loaders: [&'a dyn Loader; 2],
        access: Access,
        inputs: &mut SmallVec<[&'a GpuBuffer; 4]>,
    ) -> (Self, LoaderParams<0>, LoaderParams<1>) {
        let [a, b] = loaders.map(|loader| loader.bind(access));
        let buffer_counts = [a.buffers.len(), b.buffers.len()];
        inputs.extend(a.buffers.into_iter().chain(b.buffers));
        // Single elements have no direction, so one pipeline serves both.
        let is_k_major = loaders.map(|loader| access != Access::Element && loader.is_k_major());
        let key = Self { shaders: [a.shader, b.shader], access, is_k_major, buffer_counts };
        (key, LoaderParams(a.words), LoaderParams(b.words))
    }

    pub fn add_to(&self, source: Source) -> Source {
        let mut binding = 1;
        self.add_as(source, ["a", "b"], &mut binding)
            .constant("FIRST_ROUTE_BINDING", binding)
            .flag("LOADS_VEC4", self.access == Access::Vec4)
            .include(include_str!("loader.wgsl"))
    }

    /// The loaders alone, whose buffers start at `binding`. That moves past them.
    pub fn add_as(&self, mut source: Source, names: [&str; 2], binding: &mut usize) -> Source {
        for (side, name) in names.into_iter().enumerate() {
            source = (self.shaders[side].add_to(source, name))
                .constant(&format!("{name}_binding"), *binding)
                .flag(&format!("{name}_is_k_major"), self.is_k_major[side]);
            *binding += self.buffer_counts[side];
        }
        source
    }
}

/// The [`LoaderShader::Params`] of one side, whatever their type. Sides 2 and 3 are a second product's.
#[derive(Clone)]
pub struct LoaderParams<const SIDE: usize>(Vec<u32>);

impl<const SIDE: usize> LoaderParams<SIDE> {
    pub fn for_side<const OTHER: usize>(self) -> LoaderParams<OTHER> {
        LoaderParams(self.0)
    }
}

impl<const SIDE: usize> Uniform for LoaderParams<SIDE> {
    const WGSL_TYPE: &str = ["a_Params", "b_Params", "c_Params", "d_Params"][SIDE];

    fn write(&self, words: &mut Vec<u32>) {
        words.extend(&self.0);
    }
}

/// Hides a [`LoaderShader`]'s type, so that the routes are not compiled for each pair of loaders.
trait AnyLoaderShader: Any + Send {
    fn add_to(&self, source: Source, name: &str) -> Source;
    fn equals(&self, other: &dyn Any) -> bool;
    fn hash_into(&self, state: &mut dyn Hasher);
}

impl<S: LoaderShader> AnyLoaderShader for S {
    fn add_to(&self, source: Source, name: &str) -> Source {
        (source.declare::<S::Params>())
            .include(&format!("alias {name}_Params = {};", S::Params::WGSL_TYPE))
            .include(&self.wgsl().replace("NAME", name))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn hash_into(&self, mut state: &mut dyn Hasher) {
        (self.type_id(), self).hash(&mut state);
    }
}

impl PartialEq for dyn AnyLoaderShader {
    fn eq(&self, other: &Self) -> bool {
        self.equals(other)
    }
}

impl Eq for dyn AnyLoaderShader {}

impl Hash for dyn AnyLoaderShader {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash_into(state);
    }
}
