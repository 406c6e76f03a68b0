//! Published models, with the parameter names and the results of `transformers` or timm. Each loads from a
//! Hugging Face folder, and saves to one.
//!
//! | type | gives | families |
//! |---|---|---|
//! | [`CausalLm`] | each next token | GPT-2, Llama, Mistral, Qwen2, Qwen3, Gemma 3 |
//! | [`TextClassifier`], [`TokenClassifier`] | a class for each text, or each token | BERT, RoBERTa, DistilBERT |
//! | [`MaskedLm`] | the hidden words | the same |
//! | [`SentenceEncoder`] | a vector for each text | the same |
//! | [`ImageClassifier`] | a class for each image | ViT, ResNet |
//!
//! With the feature `hub`, `hub::folder` downloads one by its name, and `hub::Tokenizer` makes its inputs.

#[macro_use]
mod methods;

mod batch;
mod blank;
mod block;
mod config;
mod decoder;
mod encoder;
mod generation;
mod labels;
mod options;
mod pretrained;
mod vision;

pub use self::batch::TokenBatch;
pub use self::decoder::CausalLm;
pub use self::encoder::{MaskedLm, SentenceEncoder, TextClassifier, TokenClassifier};
pub use self::generation::{GenerateOptions, LanguageModel, TokenStream};
pub use self::options::PretrainedOptions;
pub use self::vision::{ImageClassifier, ImageTransform};
