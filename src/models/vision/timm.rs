//! timm's configs, which give an architecture's name and perhaps some arguments that change it.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Config, resnet, vit};
use crate::models::config::{
    self, Checked, Flag, Json, Layers, MAX_SIZE, Number, Pair, Section, Size, Sizes, Text,
    parse_one,
};

/// Its groups, and the width of each.
type Bottleneck = [usize; 2];

/// Each ResNet's depths, and any bottleneck.
const RESNETS: [(&str, [usize; 4], Option<Bottleneck>); 15] = [
    ("resnet18", [2, 2, 2, 2], None),
    ("resnet34", [3, 4, 6, 3], None),
    ("resnet26", [2, 2, 2, 2], Some([1, 64])),
    ("resnet50", [3, 4, 6, 3], Some([1, 64])),
    ("resnet101", [3, 4, 23, 3], Some([1, 64])),
    ("resnet152", [3, 8, 36, 3], Some([1, 64])),
    ("resnet200", [3, 24, 36, 3], Some([1, 64])),
    ("wide_resnet50_2", [3, 4, 6, 3], Some([1, 128])),
    ("wide_resnet101_2", [3, 4, 23, 3], Some([1, 128])),
    ("resnext50_32x4d", [3, 4, 6, 3], Some([32, 4])),
    ("resnext101_32x4d", [3, 4, 23, 3], Some([32, 4])),
    ("resnext101_32x8d", [3, 4, 23, 3], Some([32, 8])),
    ("resnext101_32x16d", [3, 4, 23, 3], Some([32, 16])),
    ("resnext101_32x32d", [3, 4, 23, 3], Some([32, 32])),
    ("resnext101_64x4d", [3, 4, 23, 3], Some([64, 4])),
];
/// Each size of ViT's width, depth and heads.
const VITS: [(&str, [usize; 3]); 5] = [
    ("tiny", [192, 12, 3]),
    ("small", [384, 12, 6]),
    ("base", [768, 12, 12]),
    ("large", [1024, 24, 16]),
    ("huge", [1280, 32, 16]),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VitArguments {
    embed_dim: Option<Size>,
    depth: Option<Layers>,
    num_heads: Option<Size>,
    mlp_ratio: Option<Number>,
    patch_size: Option<Pair>,
    img_size: Option<Pair>,
    in_chans: Option<Size>,
    qkv_bias: Option<Flag>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResNetArguments {
    layers: Option<Sizes>,
    channels: Option<Sizes>,
    cardinality: Option<Layers>,
    base_width: Option<Layers>,
    in_chans: Option<Size>,
}

pub(super) fn parse(json: &Json) -> Checked<Config> {
    let Text(name) = parse_one(json, "architecture")?.unwrap_or_default();
    let input = input_size(&data_config(json)?)?;
    if let Some(&(_, depths, bottleneck)) = RESNETS.iter().find(|(own, ..)| *own == name) {
        let given: ResNetArguments = arguments(json, "avg")?;
        let [cardinality, base_width] = bottleneck.unwrap_or([1, 64]);
        let Sizes(channels) = given.channels.unwrap_or(Sizes(vec![64, 128, 256, 512]));
        let expansion = bottleneck.map_or(1, |_| resnet::EXPANSION);
        return Ok(Config::ResNet(resnet::Config {
            num_channels: given
                .in_chans
                .unwrap_or(Size(input.map_or(3, |[channels, ..]| channels))),
            hidden_sizes: Sizes(channels.iter().map(|own| own * expansion).collect()),
            depths: given.layers.unwrap_or(Sizes(depths.into())),
            layer_type: Text(bottleneck.map_or("basic", |_| "bottleneck").into()),
            cardinality: given.cardinality.map_or(cardinality, |own| own.0),
            base_width: given.base_width.map_or(base_width, |own| own.0),
            ..resnet::Config::default()
        }));
    }
    let Some(([width, depth, heads], patch, side)) = vit_named(&name) else {
        return Err(
            config::unsupported(json, "architecture") + "; timm's plain ResNets and ViTs are"
        );
    };
    let given: VitArguments = arguments(json, "token")?;
    let [channels, height, wide] = input.unwrap_or([3, side, side]);
    let Size(width) = given.embed_dim.unwrap_or(Size(width));
    let hidden = (width as f64 * given.mlp_ratio.map_or(4.0, |ratio| ratio.0)) as usize;
    if !(1..=MAX_SIZE).contains(&hidden) {
        return Err(format!("mlp_ratio gives the MLP {hidden} channels"));
    }
    Ok(Config::Vit(vit::Config {
        hidden_size: Size(width),
        num_hidden_layers: given.depth.unwrap_or(Layers(depth)),
        num_attention_heads: given.num_heads.unwrap_or(Size(heads)),
        intermediate_size: Size(hidden),
        layer_norm_eps: Number(1e-6),
        image_size: given.img_size.unwrap_or(Pair([height, wide])),
        patch_size: given.patch_size.unwrap_or(Pair([patch; 2])),
        num_channels: given.in_chans.unwrap_or(Size(channels)),
        qkv_bias: given.qkv_bias.unwrap_or(Flag(true)),
        ..vit::Config::default()
    }))
}

/// The settings of its inputs, which the oldest files have beside the architecture.
pub(super) fn data_config(json: &Json) -> Checked<Json> {
    Ok(parse_one(json, "pretrained_cfg")?.map_or(json.clone(), |Section(own)| own))
}

/// `[channels, height, width]`
pub(super) fn input_size(data_config: &Json) -> Checked<Option<[usize; 3]>> {
    match parse_one(data_config, "input_size")?.as_ref().map(|Sizes(sizes)| &sizes[..]) {
        None => Ok(None),
        Some(&[channels, height @ ..=config::MAX_SIDE, width @ ..=config::MAX_SIDE]) => {
            Ok(Some([channels, height, width]))
        }
        Some(_) => Err(config::unsupported(data_config, "input_size")),
    }
}

/// From a name such as `vit_base_patch16_224`: its sizes, and the sides of its patches and of its images.
fn vit_named(name: &str) -> Option<([usize; 3], usize, usize)> {
    let ["vit" | "deit", size, patch, side @ ("224" | "384")] = Vec::from_iter(name.split('_'))[..]
    else {
        return None;
    };
    let patch =
        patch.strip_prefix("patch").filter(|patch| ["8", "14", "16", "32"].contains(patch))?;
    let &(_, sizes) = VITS.iter().find(|(own, _)| *own == size)?;
    Some((sizes, patch.parse().ok()?, side.parse().ok()?))
}

/// `pooling` is the only one that the architecture has here.
fn arguments<T: DeserializeOwned>(json: &Json, pooling: &str) -> Checked<T> {
    let Section(mut given) = parse_one(json, "model_args")?.unwrap_or_default();
    for place in [json, &given, &data_config(json)?] {
        config::expect(place, "global_pool", json!(pooling))?;
    }
    given.retain(|name, _| !["global_pool", "num_classes"].contains(&name.as_str()));
    config::parse(&given, &[]).map_err(|reason| format!("in model_args, {}", reason.escape_debug()))
}
