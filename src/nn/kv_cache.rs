//! The keys and values of earlier positions.

use crate::tensor::Site;
use crate::{AttentionOptions, Device, Tensor, s};

const OP: &str = "KvCache";
/// A new layer gets room for this many positions, if that takes at most these bytes.
const FIRST_CAPACITY: usize = 256;
const FIRST_BYTES: usize = 1 << 20;

/// What each layer of a decoder has seen, so that generating a token need not compute it again.
///
/// Its buffers have room to spare, and are written in place. Take the [`positions`](Self::positions) of the new
/// tokens before a pass, and let each layer [`attend`](Self::attend). One plan then serves every token, until
/// the room runs out. A clone is cheap, and goes its own way. It keeps its tensors' history, so generate inside
/// [`no_grad`](crate::no_grad).
///
/// ```
/// use tapegrad::{AttentionOptions, nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (rope, mut cache) = (nn::Rope::new(64, 10_000.0), nn::KvCache::new());
/// for tokens in [20, 1, 1] {
///     let [q, k, v] = [8, 2, 2].map(|heads| Tensor::randn([1, heads, tokens, 64], &rng));
///     let positions = cache.positions(tokens, rng.device()).unsqueeze(1);
///     let [q, k] = [q, k].map(|x| rope.forward_at(&x, &positions));
///     let mixed = cache.attend(0, &q, &k, &v, &AttentionOptions::new());
///     assert_eq!(mixed.shape(), [1, 8, tokens, 64]);
/// }
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct KvCache {
    layers: Vec<Layer>,
    least_capacity: usize,
    padding: Option<Padding>,
}

#[derive(Clone, Debug)]
struct Layer {
    /// The keys and the values, with zeros from `len` on.
    buffers: [Tensor; 2],
    len: usize,
}

#[derive(Clone, Debug)]
struct Padding {
    lengths: Vec<i32>,
    /// For the latest number of keys, and their device: each text's padding as a document of its own.
    documents: Option<((usize, Device), AttentionOptions)>,
    /// Whether `append` has returned it among the keys.
    is_shown: bool,
}

impl KvCache {
    /// A cache that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that makes room for this many positions at once, so that it need not grow.
    pub fn with_capacity(positions: usize) -> Self {
        Self { least_capacity: positions, ..Self::default() }
    }

    /// For a batch of unequal texts. Each starts with this many tokens of padding, which count for no position,
    /// and which [`attend`](Self::attend) hides from the text. Their own results mean nothing. The cache
    /// must be empty, and keeps the padding until it is given another.
    #[must_use]
    #[track_caller]
    pub fn left_padding(self, lengths: &[usize]) -> Self {
        check_usage!(
            self.is_empty(),
            "{OP}: padding comes before the first token, but it has seen {}",
            self.len()
        );
        let Ok(lengths) = lengths.iter().map(|&len| len.try_into()).collect() else {
            mistake!(Value, "{OP}: padding of {lengths:?} is too long");
        };
        Self { padding: Some(Padding { lengths, documents: None, is_shown: false }), ..self }
    }

    /// The positions that the first layer has seen, with any padding.
    pub fn len(&self) -> usize {
        self.layers.first().map_or(0, |layer| layer.len)
    }

    /// Whether it has seen nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the next `count` tokens stand in their texts, as i32: `[batch, count]` if there is padding, and
    /// otherwise `[1, count]`.
    #[track_caller]
    pub fn positions(&self, count: usize, device: &Device) -> Tensor {
        let places = (Tensor::positions(OP, count, device) + self.len()).unsqueeze(0);
        match &self.padding {
            Some(padding) => (places - padding.on(device)).clamp_min(0),
            None => places,
        }
    }

    /// That of each text, if it was set.
    pub(crate) fn padding(&self) -> Option<&[i32]> {
        self.padding.as_ref().map(|padding| &padding.lengths[..])
    }

    pub(crate) fn has_shown_padding(&self) -> bool {
        self.padding.as_ref().is_some_and(|padding| padding.is_shown)
    }

    /// Adds `keys` and `values` to those of `layer`, and gives the causal attention of `queries` to them all.
    /// The queries stand at the last positions, whatever the options say.
    /// See [`Tensor::scaled_dot_product_attention`].
    #[track_caller]
    pub fn attend(
        &mut self,
        layer: usize,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        options: &AttentionOptions,
    ) -> Tensor {
        let _site = Site::of(OP).enter();
        let own = self.extended(layer, keys, values);
        let Some(first) =
            queries.shape().iter().nth_back(1).and_then(|&count| own.len.checked_sub(count))
        else {
            mistake!(
                Shape,
                "{OP}: queries {:?} are not among its {} positions",
                queries.shape(),
                own.len
            );
        };
        // The causal mask hides the spare room. With that, the shapes are the same at every position.
        let capacity = positions(&own.buffers[0]);
        let [keys, values] = &own.first(match options.counts_keys() {
            true => own.len,
            // Each token would copy all the room.
            false if keys.dtype().is_half() && !keys.device().reads_halves() => {
                own.len.next_multiple_of(FIRST_CAPACITY).min(capacity)
            }
            false => capacity,
        });
        let mut options = options.clone().causal(true).first_query(first);
        if let Some(padding) = &mut self.padding {
            let (texts, shape) = (padding.lengths.len(), keys.shape());
            check_shape!(
                shape.len() == 4 && shape[0] == texts,
                "{OP}: keys {shape:?} are not [batch, heads, positions, size] for the padding of {texts} texts"
            );
            options =
                options.with_documents_of(padding.as_documents(positions(keys), keys.device()));
        }
        let mixed = queries.scaled_dot_product_attention(keys, values, &options);
        self.keep(layer, own);
        mixed
    }

    /// Adds keys and values `[.., positions, size]` to those of `layer`, and returns them all. Layers
    /// count from 0, in the order in which they are first used.
    ///
    /// Those have a new shape each time, and so need a new plan. Nor do they hide any padding.
    #[track_caller]
    pub fn append(&mut self, layer: usize, keys: &Tensor, values: &Tensor) -> (Tensor, Tensor) {
        let _site = Site::of(OP).enter();
        let own = self.extended(layer, keys, values);
        let seen = own.first(own.len);
        self.padding.iter_mut().for_each(|padding| padding.is_shown = true);
        self.keep(layer, own);
        seen.into()
    }

    /// Forgets all but the first `len` positions.
    pub fn truncate(&mut self, len: usize) {
        if len == 0 {
            self.layers.clear();
        }
        for layer in self.layers.iter_mut().filter(|layer| layer.len > len) {
            layer.buffers = layer
                .buffers
                .each_ref()
                .map(|own| own.slice_assign(s![..., len..layer.len, ..], 0));
            layer.len = len;
        }
    }

    #[track_caller]
    fn extended(&self, layer: usize, keys: &Tensor, values: &Tensor) -> Layer {
        check_shape!(
            keys.ndim().min(values.ndim()) >= 2 && positions(keys) == positions(values),
            "{OP}: keys {:?} and values {:?} are not both [.., positions, size]",
            keys.shape(),
            values.shape()
        );
        let known = self.layers.len();
        check_usage!(layer <= known, "{OP}: layer {layer} comes before layer {known}");
        let (new, old) = ([keys, values], self.layers.get(layer));
        let start = old.map_or(0, |old| old.len);
        let len = start + positions(keys);
        let mut buffers = Vec::with_capacity(2);
        for side in 0..2 {
            buffers.push(match old.map(|old| &old.buffers[side]) {
                Some(old) if len <= positions(old) && has_rows_like(old, new[side]) => {
                    old.slice_assign(s![..., start..len, ..], new[side])
                }
                old => {
                    let spare = self.capacity_for(len, new) - len;
                    let zeros =
                        new[side].zeros_of(&new[side].shape_with(new[side].ndim() - 2, spare));
                    let seen = old.map(|old| old.narrow(-2, 0, start));
                    Tensor::cat(&Vec::from_iter(seen.iter().chain([new[side], &zeros])), -2)
                }
            });
        }
        Layer { buffers: buffers.try_into().expect("keys and values"), len }
    }

    fn keep(&mut self, layer: usize, own: Layer) {
        self.layers.splice(layer..self.layers.len().min(layer + 1), [own]);
    }

    fn capacity_for(&self, len: usize, new: [&Tensor; 2]) -> usize {
        // A tape holds each version of a buffer, so there would be no writing in place.
        if new.iter().any(|own| own.is_traced()) {
            return len;
        }
        let row_bytes = |own: &Tensor| {
            own.shape_with(own.ndim() - 2, own.dtype().size())
                .iter()
                .fold(1, |bytes: usize, &size| bytes.saturating_mul(size))
        };
        let row_bytes = row_bytes(new[0]).max(row_bytes(new[1])).max(1);
        // In steps of a quarter to a half, so that little room is wasted and little is copied.
        let grown = (len + 1).next_multiple_of((len.next_power_of_two() / 4).max(1));
        let wanted = match self.least_capacity {
            given if given >= len => given,
            _ => grown.max(FIRST_CAPACITY.min(FIRST_BYTES / row_bytes)),
        };
        wanted.min(new[0].device().max_bytes() / row_bytes).max(len)
    }
}

impl Layer {
    fn first(&self, len: usize) -> [Tensor; 2] {
        self.buffers
            .each_ref()
            .map(|own| if len == positions(own) { own.clone() } else { own.narrow(-2, 0, len) })
    }
}

impl Padding {
    /// As `[batch, 1]`.
    fn on(&self, device: &Device) -> Tensor {
        Tensor::from_slice(&self.lengths, [self.lengths.len(), 1], device)
    }

    #[track_caller]
    fn as_documents(&mut self, keys: usize, device: &Device) -> &AttentionOptions {
        let wanted = (keys, device.clone());
        if self.documents.as_ref().is_none_or(|(known, _)| *known != wanted) {
            let is_text = Tensor::positions(OP, keys, device).ge(self.on(device));
            self.documents = Some((wanted, AttentionOptions::new().documents(&is_text)));
        }
        &self.documents.as_ref().expect("it was just set").1
    }
}

fn positions(x: &Tensor) -> usize {
    x.shape()[x.ndim() - 2]
}

/// Whether only their positions differ. If not, `cat` promotes or refuses them.
fn has_rows_like(old: &Tensor, new: &Tensor) -> bool {
    let sizes = old.shape().iter().rev().zip(new.shape().iter().rev());
    (old.ndim(), old.dtype(), old.device()) == (new.ndim(), new.dtype(), new.device())
        && sizes.enumerate().all(|(from_last, (a, b))| from_last == 1 || a == b)
}
