//! From logits to a token, on the device. The steps and their order are those of `transformers`.

use super::options::Settings;
use crate::{Generator, Tensor};

/// What [`choose`] gives for a row whose logits are not finite.
pub(super) const NO_TOKEN: i64 = -1;

/// `is_seen` marks the tokens that each text has.
pub(super) fn penalize(logits: &Tensor, is_seen: &Tensor, penalty: f64) -> Tensor {
    is_seen.where_(logits.lt(0).where_(logits * penalty, logits / penalty), logits)
}

/// From f32 `[batch, vocabulary]` to i64 `[batch]`.
pub(super) fn choose(logits: &Tensor, settings: &Settings, rng: &Generator) -> Tensor {
    let highest = logits.max_keepdim(1);
    let is_sound = highest.isfinite();
    let tokens = match settings.temperature {
        None => logits.argmax_keepdim(1),
        // Shifted first, so that a low temperature cannot overflow.
        Some(temperature) => {
            draw(&is_sound.where_((logits - highest) / temperature, 0), settings, rng)
        }
    };
    is_sound.where_(tokens, NO_TOKEN).squeeze(1)
}

fn draw(logits: &Tensor, &Settings { top_k, top_p, .. }: &Settings, rng: &Generator) -> Tensor {
    let vocabulary = logits.shape()[1];
    let count = if top_k == 0 { vocabulary } else { top_k.min(vocabulary) };
    if count == vocabulary && top_p == 1.0 {
        return logits.softmax(1).multinomial(1, true, rng);
    }
    let (likeliest, tokens) = logits.topk(count, 1, true);
    let mut weights = likeliest.softmax(1);
    if top_p < 1.0 {
        let is_first = Tensor::positions("generate", count, logits.device()).eq(0);
        weights = ((weights.cumsum(1) - &weights).lt(top_p) | is_first).where_(&weights, 0);
    }
    tokens.gather(1, &weights.multinomial(1, true, rng))
}
