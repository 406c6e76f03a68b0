//! Recurrent cells, padded sequences and transformer decoders, against PyTorch's.

use tapegrad::autograd::{grad, jvp};
use tapegrad::nn::{self, RnnOptions};
use tapegrad::{AttentionOptions, prelude::*};

use super::layers::Cases;
use crate::support::*;

fn deep() -> RnnOptions {
    RnnOptions::new().num_layers(2).bidirectional(true).batch_first(true)
}

#[test]
fn cells_are_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let lstm = cases.check("lstm_cell", nn::LstmCell::new(3, 4, rng), |m, x| {
            <[_; 2]>::from(m.forward(&x.sin(), Some(&m.forward(x, None)))).into()
        });
        cases.check("gru_cell", nn::GruCell::new(3, 4, rng), |m, x| {
            vec![m.forward(&x.sin(), Some(&m.forward(x, None)))]
        });
        let relu = nn::RnnCell::new(3, 4, rng).nonlinearity(Activation::Relu);
        cases.check("rnn_cell", relu, |m, x| vec![m.forward(&x.sin(), Some(&m.forward(x, None)))]);
        let (x, state) = (Tensor::ones([2, 3], device), Tensor::ones([1, 4], device));
        refuses("LstmCell: input [3, 2] is not [.., 3]", || lstm.forward(&x.t(), None));
        refuses("LstmCell: the state is", || lstm.forward(&x, Some(&(state.clone(), state))));
    }
}

#[test]
fn padded_sequences_give_what_packed_ones_do() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let lengths = Tensor::from_indices(&[2, 4, 1, 3], device);
        let is_padding = Tensor::arange(0, 4, 1, device).ge(lengths.unsqueeze(1)).unsqueeze(2);
        let run = |m: &nn::Lstm, x: &Tensor| {
            let (y, (hidden, cell)) = m.forward_with_lengths(
                &x.masked_fill(&is_padding, f32::NAN),
                &lengths,
                Some(&(x.sin(), x.cos())),
            );
            vec![y, hidden, cell]
        };
        let lstm = cases.check("lstm_padded", nn::Lstm::new(3, 3, &deep(), rng), run);
        let gru = cases.check("gru_padded", nn::Gru::new(3, 3, &deep(), rng), |m, x| {
            <[_; 2]>::from(m.forward_with_lengths(x, &lengths, Some(&x.sin()))).into()
        });

        // Forward mode takes the definition, and reverse mode the kernel.
        let (x, last_cells) =
            (Tensor::randn([4, 4, 3], rng), |x: &Tensor| run(&lstm, x)[2].square().sum(..));
        let gradient = grad(last_cells)(&x);
        assert_close(
            &jvp(last_cells)(&x, &gradient).1,
            &gradient.square().sum(..),
            1e-5,
            "the slope",
        );

        for wrong in [&lengths - 1, &lengths + 1] {
            assert_fails(
                gru.forward_with_lengths(&x, &wrong, None).1.to_vec::<f32>(),
                "a length is under 1, or beyond the input",
            );
        }
        let few = lengths.narrow(0, 0, 2);
        refuses("[2] do not fit a batch of [4]", || gru.forward_with_lengths(&x, &few, None));
    }
}

#[test]
fn decoders_are_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let (all, causal) = (AttentionOptions::new(), AttentionOptions::new().causal(true));
        let attention = cases.check(
            "unequal_attention",
            nn::MultiheadAttention::new(6, 2, rng).kdim(4).vdim(5),
            |m, x| {
                vec![m.forward(
                    &x.slice(s![..3]),
                    &x.slice(s![..., ..4]).sin(),
                    &x.slice(s![..., 1..]),
                    &all,
                )]
            },
        );
        assert!(attention.in_proj_weight().is_none());
        assert_eq!(attention.kdim(6).vdim(6).in_proj_weight().unwrap().shape(), [18, 6]);

        let block = nn::TransformerDecoderLayer::new(8, 2, 12, rng)
            .dropout(0.0)
            .activation(Activation::Gelu);
        let block = block.layer_norm_eps(1e-2).batch_first(true).norm_first(true).bias(false);
        let is_seen = Tensor::arange(0, 5, 1, device)
            .lt(Tensor::from_indices(&[5, 4], device).reshape([2, 1, 1, 1]));
        cases.check("decoder_layer", block, |m, x| {
            vec![m.forward(&x.slice(s![.., ..3]), &x.sin(), &causal, &all.clone().mask(&is_seen))]
        });

        let model = nn::Transformer::new(8, 2, 2, 2, 6, rng).dropout(0.0);
        assert!(!model.summary().contains("tied"));
        assert_ne!(
            all_values(&model.decoder.layers[0].linear1.weight),
            all_values(&model.decoder.layers[1].linear1.weight)
        );
        cases.check("transformer", model, |m, x| {
            vec![m.forward(x, &x.slice(s![..3]).sin(), &all, &causal, &all)]
        });
    }
}
