//! The run-time values of a dispatch. One [`params!`] struct gives both their words and their WGSL.

use smallvec::SmallVec;

use crate::ir::Walk;

/// A value that a uniform buffer can hold.
pub trait Uniform {
    const WGSL_TYPE: &str;
    /// In words.
    const ALIGN: usize = 4;

    /// Adds the structs that [`Self::WGSL_TYPE`] names to `wgsl`, unless it has them.
    fn declare(_wgsl: &mut String) {}

    /// `words` is already aligned for it.
    fn write(&self, words: &mut Vec<u32>);

    fn append_to(&self, words: &mut Vec<u32>) {
        words.resize(words.len().next_multiple_of(Self::ALIGN), 0);
        self.write(words);
    }

    fn to_words(&self) -> Vec<u32> {
        let mut words = Vec::with_capacity(64);
        self.write(&mut words);
        words
    }
}

/// Declares structs that are [`Uniform`], under the same names in Rust and in WGSL.
///
/// An [`Array`] is followed by its length in WGSL, a number or a constant: `parts: Array<Part> [PARTS]`.
/// Only the last field may have fewer elements than that.
macro_rules! params {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty $([$len:tt])?,)+
    })+) => {$(
        $(#[$meta])*
        $vis struct $name { $($(#[$doc])* pub $field: $type,)+ }

        const _: () = {
            use $crate::backend::gpu::shader::params::{Uniform, declare_field, declare_struct};

            impl Uniform for $name {
                const WGSL_TYPE: &str = stringify!($name);

                fn declare(wgsl: &mut String) {
                    let fields = [$(declare_field::<$type>(wgsl, stringify!($field), stringify!($($len)?))),+];
                    declare_struct(wgsl, Self::WGSL_TYPE, &fields);
                }

                fn write(&self, words: &mut Vec<u32>) {
                    $(self.$field.append_to(words);)+
                    words.resize(words.len().next_multiple_of(Self::ALIGN), 0);
                }
            }
        };
    )+};
}
pub(crate) use params;

pub fn declare_field<T: Uniform>(wgsl: &mut String, name: &str, len: &str) -> String {
    T::declare(wgsl);
    // naga does not give a struct the alignment that an attribute gives its member.
    let align = if T::ALIGN == 4 { "@align(16) " } else { "" };
    match len {
        "" => format!("{align}{name}: {}", T::WGSL_TYPE),
        _ => format!("{align}{name}: array<{}, {len}>", T::WGSL_TYPE),
    }
}

/// Padded to 16 bytes, as a uniform requires of a struct in another or in an array.
pub fn declare_struct(wgsl: &mut String, name: &str, fields: &[String]) {
    let fields = fields.join(", ");
    let fields = fields.trim_start_matches("@align(16) ");
    let declaration = format!("struct {name} {{ @align(16) {fields} }}\n");
    if !wgsl.contains(&declaration) {
        wgsl.push_str(&declaration);
    }
}

macro_rules! vectors {
    ($($type:ty as $wgsl:literal [$align:literal] = |$value:ident| $words:expr;)+) => {$(
        impl Uniform for $type {
            const WGSL_TYPE: &str = $wgsl;
            const ALIGN: usize = $align;

            fn write(&self, words: &mut Vec<u32>) {
                let $value = self;
                words.extend($words);
            }
        }
    )+};
}

// Kernels add strides modulo 2³², so negative ones need no care there.
vectors! {
    u32 as "u32" [1] = |bits| [*bits];
    usize as "u32" [1] = |size| [*size as u32];
    isize as "u32" [1] = |stride| [*stride as u32];
    f32 as "f32" [1] = |value| [value.to_bits()];
    u64 as "vec2u" [2] = |long| [*long as u32, (long >> 32) as u32];
    [usize; 2] as "vec2u" [2] = |sizes| sizes.map(|size| size as u32);
    [usize; 4] as "vec4u" [4] = |sizes| sizes.map(|size| size as u32);
    [isize; 4] as "vec4u" [4] = |strides| strides.map(|stride| stride as u32);
    Strided as "vec4u" [4] = |own| own.0;
    Axes as "array<vec4u, MAX_AXES>" [4] = |axes| axes.0.iter().flat_map(|axis| axis.0);
    ProgramWords as "array<vec4u, WORD_VEC4S>" [4] = |own| &own.0;
}

/// Of structs or of [`Strided`].
pub type Array<T> = SmallVec<[T; 6]>;

impl<T: Uniform> Uniform for Array<T> {
    const WGSL_TYPE: &str = T::WGSL_TYPE;

    fn declare(wgsl: &mut String) {
        T::declare(wgsl);
    }

    fn write(&self, words: &mut Vec<u32>) {
        const { assert!(T::ALIGN == 4, "a uniform array's elements are 16 bytes apart") };
        self.iter().for_each(|element| element.write(words));
    }
}

/// An offset or a size in `x`, and then up to three strides.
pub struct Strided([u32; 4]);

impl Strided {
    pub fn new(x: usize, strides: impl IntoIterator<Item = isize>) -> Self {
        let mut words = [x as u32, 0, 0, 0];
        words[1..].iter_mut().zip(strides).for_each(|(word, stride)| *word = stride as u32);
        Self(words)
    }
}

/// For each axis of a walk, its size and each view's stride. It must be the last field.
pub struct Axes(Array<Strided>);

impl From<&Walk> for Axes {
    fn from(walk: &Walk) -> Self {
        Self::from_iter([walk])
    }
}

/// Those of several walks, one after another.
impl<'a> FromIterator<&'a Walk> for Axes {
    fn from_iter<I: IntoIterator<Item = &'a Walk>>(walks: I) -> Self {
        let axis = |walk: &Walk, axis: usize| {
            Strided::new(walk.sizes[axis], walk.strides.iter().map(|strides| strides[axis]))
        };
        Self(
            walks
                .into_iter()
                .flat_map(|walk| (0..walk.rank()).map(move |own| axis(walk, own)))
                .collect(),
        )
    }
}

/// The `words` of `program.wgsl`, in whole vec4s.
pub struct ProgramWords(pub(super) Vec<u32>);

#[cfg(test)]
mod tests {
    use wgpu::naga::{self, TypeInner};

    use super::*;

    params! {
        struct Inner { x: usize, pair: [usize; 2], y: isize, }
        struct Outer {
            a: u32, long: u64, b: f32, inner: Inner, c: usize, inners: Array<Inner> [2],
            d: usize, view: Strided, e: usize, words: ProgramWords, axes: Axes,
        }
    }

    /// The word at which naga puts each number or vector in `ty`.
    fn starts(module: &naga::Module, ty: naga::Handle<naga::Type>, byte: u32) -> Vec<usize> {
        match module.types[ty].inner {
            TypeInner::Struct { ref members, .. } => {
                members.iter().flat_map(|own| starts(module, own.ty, byte + own.offset)).collect()
            }
            TypeInner::Array { base, size: naga::ArraySize::Constant(len), stride } => {
                (0..len.get()).flat_map(|i| starts(module, base, byte + i * stride)).collect()
            }
            _ => vec![byte as usize / 4],
        }
    }

    #[test]
    fn words_lie_where_naga_expects_them() {
        let inner = |x| Inner { x, pair: [x + 1, 0], y: x as isize + 2 };
        #[rustfmt::skip]
        let outer = Outer {
            a: 1, long: 2, b: f32::from_bits(3), inner: inner(4), c: 7, inners: [8, 11].map(inner).into_iter().collect(),
            d: 14, view: Strided::new(15, []), e: 16, words: ProgramWords(vec![17, 0, 0, 0]), axes: (&Walk::new(&[18], [])).into(),
        };
        let mut wgsl = "const WORD_VEC4S = 1; const MAX_AXES = 1;".to_string();
        Outer::declare(&mut wgsl);
        wgsl += "@group(0) @binding(0) var<uniform> params: Outer;";
        let module = naga::front::wgsl::parse_str(&wgsl).unwrap();
        let flags = naga::valid::ValidationFlags::all();
        naga::valid::Validator::new(flags, Default::default()).validate(&module).unwrap();
        let (words, (_, params)) =
            (outer.to_words(), module.global_variables.iter().next().unwrap());
        let found = Vec::from_iter(starts(&module, params.ty, 0).into_iter().map(|at| words[at]));
        assert_eq!(found, Vec::from_iter(1..=18));
    }
}
