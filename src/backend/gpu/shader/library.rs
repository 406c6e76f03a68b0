//! The scalar functions in `scalar/`. A shader gets only those that it names, because the time
//! to compile it grows with its text.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

const FILES: [&str; 12] = [
    include_str!("scalar/bessel.wgsl"),
    include_str!("scalar/dtypes.wgsl"),
    include_str!("scalar/exponential.wgsl"),
    include_str!("scalar/float.wgsl"),
    include_str!("scalar/guarded.wgsl"),
    include_str!("scalar/integer.wgsl"),
    include_str!("scalar/long.wgsl"),
    include_str!("scalar/quantile.wgsl"),
    include_str!("scalar/scaled.wgsl"),
    include_str!("scalar/special.wgsl"),
    include_str!("scalar/trigonometric.wgsl"),
    include_str!("scalar/variates.wgsl"),
];

/// The lines of each function, constant and type. One starts wherever its keyword starts a line.
static ITEMS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let (mut items, mut name) = (HashMap::<_, Vec<_>>::new(), "");
    for line in FILES.into_iter().flat_map(uncommented) {
        name = declared_in(line).unwrap_or(name);
        items.entry(name).or_default().push(line);
    }
    items
});

/// The lines of the items that `code` uses, directly or not, and does not declare itself.
pub fn needed_by(code: &[&str]) -> Vec<&'static str> {
    let mut known: HashSet<_> = code.iter().filter_map(|line| declared_in(line)).collect();
    let (mut unread, mut needed) = (code.to_vec(), Vec::new());
    while let Some(line) = unread.pop() {
        for (&name, lines) in words(line).filter_map(|word| ITEMS.get_key_value(word)) {
            if known.insert(name) {
                unread.extend(lines);
                needed.extend(lines);
            }
        }
    }
    needed
}

pub fn uncommented(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| line.split("//").next().unwrap_or(line))
}

fn declared_in(line: &str) -> Option<&str> {
    let keywords = ["fn ", "const ", "alias ", "struct "];
    words(keywords.iter().find_map(|keyword| line.strip_prefix(keyword))?).next()
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(ends_word).filter(|word| !word.is_empty())
}

pub fn ends_word(c: char) -> bool {
    !c.is_alphanumeric() && c != '_'
}
