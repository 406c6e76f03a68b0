//! A module's parameters and buffers as a table.

use std::fmt::Write;

use super::Stored;

const HEADINGS: [&str; 6] = ["name", "layer", "shape", "dtype", "values", ""];
/// The column that is aligned to the right.
const VALUES: usize = 4;

pub(super) fn describe(stored: &[Stored]) -> String {
    let rows =
        Vec::from_iter([HEADINGS.map(String::from)].into_iter().chain(stored.iter().map(row)));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let (widths, mut text) = ([0, 1, 2, 3, 4, 5].map(|i| width(i).unwrap_or(0)), String::new());
    for row in &rows {
        let cells =
            row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
                VALUES => format!("{cell:>width$}"),
                _ => format!("{cell:<width$}"),
            });
        _ = writeln!(text, "{}", Vec::from_iter(cells).join("  ").trim_end());
    }
    let count = |counts: fn(&Stored) -> bool| {
        grouped(stored.iter().filter(|own| counts(own)).map(|own| own.param.array().count()).sum())
    };
    let arrays = stored.iter().map(|own| own.param.array());
    let bytes: u64 = arrays.map(|array| (array.count() * array.dtype().size()) as u64).sum();
    _ = write!(
        text,
        "{} trainable, {} frozen, {} in buffers; {:.1} MiB",
        count(|own| own.is_trained && !own.param.is_frozen()),
        count(|own| own.is_trained && own.param.is_frozen()),
        count(|own| !own.is_trained),
        bytes as f64 / f64::from(1 << 20)
    );
    let tied = stored.iter().filter(|own| own.is_trained && own.names.len() > 1).count();
    if tied > 0 {
        _ = write!(
            text,
            "\n{tied} tied, and counted once. A clone shares its parameters, as in vec![layer; n]; deep_copy does not"
        );
    }
    text
}

fn row(Stored { names, param, is_trained, owner }: &Stored) -> [String; 6] {
    let (array, mut notes) = (param.array(), Vec::new());
    notes.extend((!is_trained).then(|| "buffer".into()));
    notes.extend(param.is_frozen().then(|| "frozen".into()));
    notes.extend(names[1..].iter().map(|name| format!("tied to {name}")));
    let without_generics = owner.split('<').next().unwrap_or_default();
    let is_named = without_generics.starts_with(char::is_alphabetic);
    [
        names[0].clone(),
        without_generics.rsplit("::").next().filter(|_| is_named).unwrap_or_default().into(),
        format!("{:?}", array.shape()),
        array.dtype().to_string(),
        grouped(array.count()),
        notes.join(", "),
    ]
}

/// With commas between thousands.
fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
