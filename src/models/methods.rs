//! The methods that the models share. They are inherent, so that no trait need be imported.

macro_rules! pretrained_methods {
    () => {
        /// Loads `config.json` and the weights of a folder, as f32, onto the device of `rng`, which serves
        /// its dropout. The model is in [`eval`](crate::ModuleExt::eval) mode, as in `transformers`.
        ///
        /// A setting that would change the results and is not supported is an error that names it.
        pub fn from_pretrained(
            folder: impl AsRef<std::path::Path>,
            rng: &crate::Generator,
        ) -> crate::Result<Self> {
            Self::from_pretrained_with(folder, &crate::models::PretrainedOptions::new(), rng)
        }

        /// [`from_pretrained`](Self::from_pretrained), with options such as another dtype.
        #[track_caller]
        pub fn from_pretrained_with(
            folder: impl AsRef<std::path::Path>,
            options: &crate::models::PretrainedOptions,
            rng: &crate::Generator,
        ) -> crate::Result<Self> {
            crate::models::pretrained::load(folder.as_ref(), options, rng)
        }

        /// A model to train from scratch, from the text of a `config.json`.
        pub fn from_config(json: &str, rng: &crate::Generator) -> crate::Result<Self> {
            crate::models::pretrained::create(json, rng)
        }

        /// Writes `model.safetensors`, `config.json` and any other settings that it was loaded with into a
        /// folder, for this type or for Python. LoRA adapters are merged in the file, and stay as they are in
        /// the model.
        pub fn save_pretrained(&self, folder: impl AsRef<std::path::Path>) -> crate::Result<()> {
            crate::models::pretrained::save(self, folder.as_ref())
        }

        /// Sets whether each block is a [`checkpoint`](crate::autograd::checkpoint), which saves most of the
        /// activations' memory for one more forward pass.
        #[must_use]
        pub fn gradient_checkpointing(mut self, is_checkpointed: bool) -> Self {
            self.description.is_checkpointed = is_checkpointed;
            self
        }
    };
}

macro_rules! classifier_methods {
    () => {
        pretrained_methods!();

        /// [`from_pretrained`](Self::from_pretrained), with a new head for this many classes in place of any
        /// that the folder has.
        #[track_caller]
        pub fn with_new_head(
            folder: impl AsRef<std::path::Path>,
            classes: usize,
            rng: &crate::Generator,
        ) -> crate::Result<Self> {
            let options = crate::models::PretrainedOptions::new().new_head(classes);
            Self::from_pretrained_with(folder, &options, rng)
        }

        /// The name of each class. Where the config has none, they are `LABEL_0` and so on.
        pub fn labels(&self) -> Vec<String> {
            crate::models::labels::names(&self.description.config)
        }

        /// Names each class, for [`save_pretrained`](Self::save_pretrained).
        #[must_use]
        #[track_caller]
        pub fn with_labels(mut self, names: &[impl AsRef<str>]) -> Self {
            crate::models::labels::rename(&mut self.description.config, names);
            self
        }
    };
}

/// The part of an [`Architecture`](super::pretrained::Architecture) that is the same for all.
macro_rules! described {
    () => {
        fn description(&self) -> &crate::models::pretrained::Description {
            &self.description
        }

        fn description_mut(&mut self) -> &mut crate::models::pretrained::Description {
            &mut self.description
        }
    };
}

macro_rules! encoder_methods {
    () => {
        /// The most tokens that a text may have.
        pub fn context(&self) -> usize {
            self.encoder.context()
        }
    };
}
