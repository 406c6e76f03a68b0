//! What every back end reads from the inputs of [`Attention`].

use std::ops::Range;

use super::Input;
use crate::ir::{Attention, Dropout, Extras};

#[derive(Clone)]
pub(super) struct AttentionArguments<'a> {
    pub extras: Extras<Option<&'a Input<'a>>>,
    pub first_query: usize,
    /// [`Attention::band`]
    pub band: Range<isize>,
    pub dropout: Option<Dropout>,
}

impl<'a> AttentionArguments<'a> {
    pub fn new(attention: &Attention, inputs: &'a [Input<'a>]) -> Self {
        let (extras, constants) = attention.extras_of(inputs);
        let first_query = constants[0].constant().to_i64() as usize;
        let band = attention.band(first_query, [0, 1].map(|input| inputs[input].layout.shape[2]));
        let dropout = constants[1..].first_chunk().map(|own| own.each_ref().map(Input::constant));
        Self { extras, first_query, band, dropout: dropout.map(Dropout::from_constants) }
    }
}
