//! Keeps what the driver compiled for the next process. Any failure here costs only that time.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::device::Device;
use crate::atomic_file;
use crate::error::io_error;
use crate::platform::{self, Instant, exit};

/// A driver's cache only grows, so one that has passed this size is started afresh.
const MAX_BYTES: usize = 64 << 20;
/// Each save writes the whole cache, and saves may take at most 1 / this of the time.
const SAVE_COST_RATIO: u32 = 20;

pub struct DiskCache {
    cache: wgpu::PipelineCache,
    path: PathBuf,
    schedule: Mutex<Schedule>,
}

struct Schedule {
    has_changed: bool,
    is_full: bool,
    next_save: Instant,
    /// Of what the file holds.
    checksum: Option<u32>,
}

impl DiskCache {
    pub fn open(device: &Device) -> Option<Self> {
        if !device.raw.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let path = folder()?.join(wgpu::util::pipeline_cache_key(&device.raw.adapter_info())?);
        let data = load(&path).inspect_err(|error| log::debug!("{}: {error}", path.display())).ok();
        let cache = create(device, data.as_deref()).or_else(|| create(device, None))?;
        let checksum = data.as_deref().map(crc32fast::hash);
        let schedule =
            Schedule { has_changed: false, is_full: false, next_save: Instant::now(), checksum };
        Some(Self { cache, path, schedule: Mutex::new(schedule) })
    }

    /// `None` once it is full.
    pub fn handle(&self) -> Option<&wgpu::PipelineCache> {
        (!self.schedule.lock().is_full).then_some(&self.cache)
    }

    pub fn note_change(&self) {
        self.schedule.lock().has_changed = true;
    }

    /// There is no saving at exit, since drivers do not survive calls made then.
    pub fn save_if_due(&self) {
        // An exit halfway through would also leave the temporary file behind. This comes before the
        // lock, which threads inside the driver take too.
        let Ok(_guard) = exit::enter_driver() else { return };
        let mut schedule = self.schedule.lock();
        if !schedule.has_changed || schedule.is_full || Instant::now() < schedule.next_save {
            return;
        }
        let (start, data) = (Instant::now(), self.cache.get_data().unwrap_or_default());
        let checksum = crc32fast::hash(&data);
        if schedule.checksum != Some(checksum)
            && let Err(error) = save(&self.path, &data)
        {
            log::debug!("cannot write {}: {error}", self.path.display());
        }
        let pause: Duration = start.elapsed() * SAVE_COST_RATIO;
        *schedule = Schedule {
            has_changed: false,
            is_full: data.len() > MAX_BYTES,
            next_save: start + pause,
            checksum: Some(checksum),
        };
    }
}

fn create(device: &Device, data: Option<&[u8]>) -> Option<wgpu::PipelineCache> {
    let descriptor = wgpu::PipelineCacheDescriptor { label: None, data, fallback: true };
    // SAFETY: the checksum shows that the data is what `get_data` gave `save`, whole. wgpu itself
    // turns away that of another adapter, driver or version.
    device.guarded(|| unsafe { device.raw.create_pipeline_cache(&descriptor) }).ok()
}

fn folder() -> Option<PathBuf> {
    match std::env::var_os("TAPEGRAD_CACHE_DIR") {
        Some(chosen) => (!chosen.is_empty()).then(|| chosen.into()),
        None => Some(platform::files::cache_folder()?.join("tapegrad")),
    }
}

/// The file is the data and its checksum.
fn load(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES as u64).read_to_end(&mut bytes)?;
    match bytes.split_last_chunk() {
        Some((data, &sum)) if crc32fast::hash(data) == u32::from_le_bytes(sum) => Ok(data.into()),
        _ => Err(io::Error::other("the pipeline cache is damaged")),
    }
}

/// Replaces the file in one step, since other processes may be reading it.
fn save(path: &Path, data: &[u8]) -> io::Result<()> {
    if data.len() + size_of::<u32>() > MAX_BYTES {
        return std::fs::remove_file(path);
    }
    let folder = path.parent().expect("a file in a folder");
    std::fs::create_dir_all(folder)?;
    let checksum = crc32fast::hash(data).to_le_bytes();
    let saved = atomic_file::replace_unsynced(path, |file| {
        let written = file.write_all(data).and_then(|()| file.write_all(&checksum));
        written.map_err(io_error("write", path))
    });
    saved.map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_file_loads() {
        let folder = tempfile::tempdir().unwrap();
        let (path, data) = (folder.path().join("new/cache"), Vec::from_iter(0..100));
        save(&path, &data).unwrap();
        assert_eq!(load(&path).unwrap(), data);

        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                std::fs::write(&path, damaged).unwrap();
                assert!(load(&path).is_err(), "at byte {at}");
            }
        }
        save(&path, &vec![0; MAX_BYTES]).unwrap();
        assert!(!path.exists());
    }
}
