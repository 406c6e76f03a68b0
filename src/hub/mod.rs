//! The Hugging Face hub: models by name, their tokenizers and their chat templates. It needs the feature `hub`.
//!
//! ```no_run
//! use tapegrad::{hub, models, prelude::*};
//!
//! let (folder, rng) = (hub::folder("distilbert/distilgpt2")?, Generator::new(0, &Device::auto()?));
//! let tokenizer = hub::Tokenizer::from_pretrained(&folder)?;
//! let model = models::CausalLm::from_pretrained(&folder, &rng)?;
//! let texts = model.generate(&[tokenizer.encode("Once")?], &models::GenerateOptions::new(), &rng)?;
//! println!("{}", tokenizer.decode(&texts[0])?);
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod chat;
mod download;
mod tokenizer;

pub use self::chat::{ChatExample, ChatOptions, Message};
pub use self::download::{folder, folder_at};
pub use self::tokenizer::{TextStream, Tokenizer};
