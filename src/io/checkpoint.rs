//! Saving a run, and taking it up again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};
use std::path::Path;

use super::archive::Archive;
use super::fit::{Mismatches, Wanted};
use super::reader::Reader;
use super::writer::Contents;
use super::{StateVisitor, Stateful, settings};
use crate::error::{block_on, format_error};
use crate::tensor::{Array, Waiting};
use crate::{Module, Result, atomic_file};

const VERSION: u32 = 1;
/// Keys of the file's metadata.
const VERSION_KEY: &str = "tapegrad.checkpoint";
const SETTING_PREFIX: &str = "tapegrad.setting.";

/// All that a run needs to go on as if it had never stopped, as one safetensors file.
///
/// Build the run as you would from its start, name its parts, and then [`save`](Self::save) or
/// [`load`](Self::load) them.
///
/// ```
/// use tapegrad::{io::Checkpoint, nn, optim, prelude::*};
///
/// let mut rng = Generator::new(0, &Device::auto()?);
/// let model = nn::Linear::new(4, 2, &rng);
/// let (mut optimizer, mut step) = (optim::AdamW::new(&model, 1e-3), 0u64);
///
/// let path = std::env::temp_dir().join("run.safetensors");
/// let mut checkpoint = Checkpoint::new()
///     .module("model", &model)
///     .part("optimizer", &mut optimizer)
///     .part("rng", &mut rng)
///     .part("step", &mut step);
/// checkpoint.save(&path)?;
/// checkpoint.load(&path)?;
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Checkpoint<'a> {
    parts: Vec<(String, Part<'a>)>,
}

enum Part<'a> {
    Module(&'a dyn Module),
    State(&'a mut dyn Stateful),
    Setting(String),
}

impl<'a> Checkpoint<'a> {
    /// A checkpoint with no parts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a module's parameters and buffers, and the generators that it holds.
    pub fn module(self, name: &str, module: &'a impl Module) -> Self {
        self.with(name, Part::Module(module))
    }

    /// Adds an optimizer, a schedule, a batcher, a generator, a number, or a type of your own.
    pub fn part(self, name: &str, part: &'a mut impl Stateful) -> Self {
        self.with(name, Part::State(part))
    }

    /// Adds something that the run depends on. A load is refused if it has changed.
    pub fn setting(self, name: &str, value: impl Display) -> Self {
        self.with(name, Part::Setting(value.to_string()))
    }

    /// Saves every part. The file at `path` is replaced only once the new one is whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.contents().write(&atomic_file::through_links(path.as_ref())?)
    }

    /// The bytes of the file that [`save`](Self::save) would write.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>> {
        block_on("to_bytes", "use to_bytes_async", self.contents().into_bytes(Waiting::Block))
    }

    /// [`to_bytes`](Self::to_bytes), without blocking. It gives the state as it is at this call.
    pub fn to_bytes_async(&mut self) -> impl Future<Output = Result<Vec<u8>>> + Send + use<> {
        self.contents().into_bytes(Waiting::Yield)
    }

    fn contents(&mut self) -> Contents {
        let StateVisitor { found, optional, settings, .. } =
            self.visited(StateVisitor::saving()).with_one_snapshot();
        let mut metadata = settings::to_metadata(&found);
        let mut found = Vec::from_iter(found.into_iter().map(Some));
        for (run, _) in optional.into_iter().filter(|(_, is_set)| !is_set) {
            found[run].fill_with(|| None);
        }
        let settings = settings.into_iter().map(|(name, x)| (format!("{SETTING_PREFIX}{name}"), x));
        metadata.extend(settings.chain([(VERSION_KEY.into(), VERSION.to_string())]));
        Contents { arrays: found.into_iter().flatten().map(Wanted::into_named).collect(), metadata }
    }

    /// Restores every part, or on any error none. The file must hold these parts and no others.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.restore(Reader::open(path.as_ref())?, |_| true)
    }

    /// [`load`](Self::load), from the bytes of a file. It never waits for the device.
    pub fn load_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.restore(Reader::of_bytes(bytes)?, |_| true)
    }

    /// [`load`](Self::load), from a file that may hold more parts: the model alone, say.
    pub fn load_parts(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let parts = Vec::from_iter(self.parts.iter().map(|(name, _)| format!("{name}.")));
        self.restore(Reader::open(path.as_ref())?, |name| {
            parts.iter().any(|part| part == "." || format!("{name}.").starts_with(part))
        })
    }

    fn restore(&mut self, reader: Reader, is_asked_for: impl Fn(&str) -> bool) -> Result<()> {
        let StateVisitor { found, optional, sizes, settings, .. } =
            self.visited(StateVisitor::inspecting());
        let path = reader.path.clone();
        expect_same_run(&reader.listing.metadata, &settings, &is_asked_for)
            .map_err(|reason| format_error(&path, reason))?;
        let mut archive = Archive::of(reader);
        archive.rename(|name| is_asked_for(name).then(|| name.into()))?;

        let mut found = Vec::from_iter(found.into_iter().map(Some));
        for (run, _) in optional {
            if found[run.clone()].iter().flatten().all(|own| archive.entry(&own.names[0]).is_none())
            {
                found[run].fill_with(|| None);
            }
        }
        let wanted = Vec::from_iter(found.into_iter().flatten());
        Mismatches::between(&archive, &wanted)?.expect_none(&archive, None)?;
        settings::compare(&archive, &wanted)?;
        let loaded = load_all(&archive, &wanted)?;
        for (name, array) in sizes.iter().filter_map(|name| loaded.get_key_value(name)) {
            let value = array.read_blocking::<i64>("a checkpoint")?[0].cast_unsigned();
            if usize::try_from(value).is_err() {
                let reason = format!("{name} is {value}, which a usize cannot hold here");
                return Err(format_error(&path, reason));
            }
        }
        self.visited(StateVisitor::restoring(loaded));
        Ok(())
    }

    fn with(mut self, name: &str, part: Part<'a>) -> Self {
        self.parts.push((name.into(), part));
        self
    }

    fn visited(&mut self, mut visitor: StateVisitor) -> StateVisitor {
        for (name, part) in &mut self.parts {
            match part {
                Part::Module(module) => visitor.module(name, *module),
                Part::State(state) => visitor.field(name, *state),
                Part::Setting(value) => visitor.setting(name, value),
            }
        }
        visitor
    }
}

impl fmt::Debug for Checkpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.parts.iter().map(|(name, _)| name));
        f.debug_tuple("Checkpoint").field(&names).finish()
    }
}

fn expect_same_run(
    metadata: &BTreeMap<String, String>,
    settings: &BTreeMap<String, String>,
    is_asked_for: impl Fn(&str) -> bool,
) -> Result<(), String> {
    match metadata.get(VERSION_KEY) {
        None => return Err("this is not a checkpoint; load_safetensors reads weights".into()),
        Some(version) if version.parse() == Ok(VERSION) => {}
        Some(version) => {
            return Err(format!(
                "this checkpoint has format {version:?}, and this tapegrad reads format {VERSION}"
            ));
        }
    }
    let saved =
        metadata.iter().filter_map(|(key, x)| Some((key.strip_prefix(SETTING_PREFIX)?, &**x)));
    let saved = BTreeMap::from_iter(saved.filter(|(name, _)| is_asked_for(name)));
    let names = BTreeSet::from_iter(saved.keys().copied().chain(settings.keys().map(|x| &**x)));
    let show =
        |value: Option<&str>| value.map_or("absent".into(), |x| x.escape_debug().to_string());
    let changes = Vec::from_iter(names.into_iter().filter_map(|name| {
        let (then, now) = (saved.get(name).copied(), settings.get(name).map(|x| &**x));
        (then != now)
            .then(|| format!("{} was {}, and is {}", name.escape_debug(), show(then), show(now)))
    }));
    match changes.is_empty() {
        true => Ok(()),
        false => Err(format!("this checkpoint is of another run: {}", changes.join("; "))),
    }
}

fn load_all(archive: &Archive, wanted: &[Wanted]) -> Result<HashMap<String, Array>> {
    let (mut loaded, mut scalars) = (HashMap::new(), HashMap::<_, Array>::new());
    for own @ Wanted { names, like, .. } in wanted {
        let Some((entry, bytes)) = own.read(archive)? else { continue };
        // Equal numbers share their storage, so that Adam's counts still take one kernel a step.
        let key = like.shape().is_empty().then(|| (bytes.clone(), like.dtype()));
        let known = key.as_ref().and_then(|key| scalars.get(key));
        let array = match known.filter(|known| known.device() == like.device()) {
            Some(known) => known.clone(),
            None => entry.upload(&bytes, like.dtype(), like.device())?,
        };
        scalars.extend(key.map(|key| (key, array.clone())));
        loaded.insert(names[0].clone(), array);
    }
    Ok(loaded)
}
