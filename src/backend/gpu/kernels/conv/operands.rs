use crate::backend::Input;
use crate::ir::{Conv, ConvRole, ConvSizes};

/// A convolution's operands, whichever order they came in.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub conv: &'a Conv,
    pub sizes: ConvSizes,
    /// The one whose windows are read, and the weight or the output's gradient.
    pub source: &'a Input<'a>,
    pub other: &'a Input<'a>,
}

impl<'a> Operands<'a> {
    pub fn new(conv: &'a Conv, inputs: [&'a Input<'a>; 2]) -> Self {
        let (sizes, side) =
            (conv.sizes(inputs.map(|own| &own.layout.shape[..])), conv.source_side());
        Self { conv, sizes, source: inputs[side], other: inputs[1 - side] }
    }

    pub fn result(&self) -> ConvRole {
        self.conv.roles[2]
    }
}
