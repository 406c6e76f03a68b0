//! Images in a folder for each class, and their pixels as a model wants them.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use rayon::prelude::*;
use tapegrad::models::ImageTransform;

use crate::classes::Example;
use crate::{Result, about, note};

/// Beside those of the `image` crate, whose every format counts, even one that is not built in.
const OTHER_IMAGE_EXTENSIONS: [&str; 6] = ["heic", "heif", "jxl", "jp2", "dcm", "dng"];
const MAX_BYTES: u64 = 256 << 20;
/// Of an image's sides. The middle of a longer strip would show next to nothing of it.
const MAX_RATIO: u32 = 100;
/// Links can form a loop.
const MAX_DEPTH: usize = 16;

/// It decodes each image once, so that a bad one is found before any training.
pub fn list(folder: &Path) -> Result<Vec<Example<PathBuf>>> {
    let (mut examples, mut others) = (Vec::new(), Vec::new());
    let is_a_split = |part: &PathBuf| {
        let is_named_so = part
            .file_name()
            .is_some_and(|name| name.to_string_lossy().to_lowercase().starts_with("train"));
        is_named_so
            && entries(part).is_ok_and(|inside| {
                inside.iter().any(|own| own.is_dir()) && !inside.iter().any(|own| is_image(own))
            })
    };
    if let Some(part) = entries(folder)?.iter().find(|part| is_a_split(part)) {
        return Err(about(folder)(format!(
            "it is split already; give {} as --data, and its other part as --test",
            part.display()
        ))
        .into());
    }
    for class in entries(folder)? {
        let (images, rest): (Vec<_>, Vec<_>) =
            files_under(&class, 0)?.into_iter().partition(|path| is_image(path));
        others.extend(rest);
        match (class.is_dir(), images.is_empty()) {
            (true, true) => return Err(about(&class)("this class has no images").into()),
            (false, false) => {
                return Err(about(&class)("this image is in no class's folder").into());
            }
            _ => {}
        }
        let label = class.file_name().unwrap_or_default().to_string_lossy();
        examples.extend(images.into_iter().map(|input| Example {
            label: label.to_string(),
            place: input.display().to_string(),
            input,
        }));
    }
    if examples.is_empty() {
        return Err(about(folder)("it has no folders of images").into());
    } else if let [first, ..] = &others[..] {
        note(format_args!(
            "{} files are not named as images and are left out, such as {}",
            others.len(),
            first.display()
        ));
    }
    examples.par_iter().find_map_first(|own| decode(&own.input).err()).map_or(Ok(examples), Err)
}

/// `[height, width, channels]`. Transparency is dropped, as in Python.
pub fn pixels(path: &Path, transform: &ImageTransform) -> Result<Vec<u8>> {
    let image: DynamicImage = match transform.channels() {
        1 => decode(path)?.into_luma8().into(),
        3 => decode(path)?.into_rgb8().into(),
        other => {
            return Err(format!("the model takes {other} channels, and images have 1 or 3").into());
        }
    };
    let resized = transform.resized_size([image.height(), image.width()].map(|side| side as usize));
    let [[tall, wide], [height, width]] =
        [resized, transform.size()].map(|size| size.map(|side| side as u32));
    let filter = if transform.is_bicubic() { FilterType::CatmullRom } else { FilterType::Triangle };
    let middle = image.resize_exact(wide, tall, filter).crop_imm(
        (wide - width) / 2,
        (tall - height) / 2,
        width,
        height,
    );
    Ok(middle.into_bytes())
}

/// By its contents, whatever its extension, and turned upright.
fn decode(path: &Path) -> Result<DynamicImage> {
    let decode = || -> Result<_> {
        let about = path.metadata()?;
        if !about.is_file() || about.len() > MAX_BYTES {
            return Err(format!("an image is a file of at most {} MiB", MAX_BYTES >> 20).into());
        }
        let bytes = std::fs::read(path)?;
        let reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
        if reader.format() == Some(ImageFormat::Jpeg) && is_cut_short(&bytes) {
            return Err("this JPEG is truncated".into());
        }
        let orientation = reader.into_decoder()?.orientation()?;
        let mut image = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?.decode()?;
        image.apply_orientation(orientation);
        match (image.width(), image.height()) {
            (width, height)
                if width.max(height) / width.min(height).max(1) < MAX_RATIO
                    && width.min(height) > 0 =>
            {
                Ok(image)
            }
            (width, height) => Err(format!(
                "its sides of {width} and {height} are {MAX_RATIO} times apart or more"
            )
            .into()),
        }
    };
    Ok(decode().map_err(about(path))?)
}

/// Whether a JPEG's last scan has no end after it. The decoder would fill the rest with grey.
fn is_cut_short(bytes: &[u8]) -> bool {
    let last = |marker: u8| bytes.windows(2).rposition(|pair| pair == [0xff, marker]);
    let (start_of_scan, end_of_image) = (last(0xda), last(0xd9));
    // Phones may append a video, in which either pair can stand by chance.
    end_of_image < start_of_scan && !bytes.windows(4).any(|run| run == b"ftyp")
}

fn is_image(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ImageFormat::from_extension(&extension).is_some()
        || OTHER_IMAGE_EXTENSIONS.contains(&&*extension)
}

fn files_under(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    match path.is_dir() {
        false => Ok(vec![path.into()]),
        true if depth > MAX_DEPTH => {
            Err(about(path)(format!("it lies over {MAX_DEPTH} folders deep")).into())
        }
        true => Ok(entries(path)?
            .iter()
            .map(|own| files_under(own, depth + 1))
            .collect::<Result<Vec<_>>>()?
            .concat()),
    }
}

/// In order, and without what systems leave in folders.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let all = folder
        .read_dir()
        .and_then(|all| all.map(|own| Ok(own?.path())).collect::<std::io::Result<Vec<_>>>());
    let mut all = all.map_err(about(folder))?;
    all.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && !["__MACOSX", "Thumbs.db", "desktop.ini"].contains(&&*name)
    });
    all.sort();
    Ok(all)
}
