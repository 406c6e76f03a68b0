//! A graph as a list of numbers. Every flush hashes and compares one, so most numbers take a short word.

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Vec<u16>);

/// The first word of a number that takes several.
const LONG: u16 = u16::MAX;

impl Key {
    pub fn with_capacity(words: usize) -> Self {
        Self(Vec::with_capacity(words))
    }

    #[inline]
    pub fn push(&mut self, number: usize) {
        match u16::try_from(number) {
            Ok(word) if word != LONG => self.0.push(word),
            _ => {
                let [a, b, c, d] = bytemuck::cast(number as u64);
                self.0.extend([LONG, a, b, c, d]);
            }
        }
    }

    #[inline]
    pub fn extend<const N: usize>(&mut self, numbers: [usize; N]) {
        numbers.into_iter().for_each(|number| self.push(number));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_numbers_have_different_keys() {
        let lists: [&[usize]; 6] = [
            &[0],
            &[1 << 16],
            &[0xffff],
            &[usize::MAX],
            &[0xffff, 0, 1, 0, 0],
            &[0xffff, 0xffff, 0, 0, 0],
        ];
        let keys = lists.map(|numbers| {
            let mut key = Key::with_capacity(0);
            numbers.iter().for_each(|&number| key.push(number));
            key
        });
        assert_eq!(rustc_hash::FxHashSet::from_iter(keys).len(), lists.len());
    }
}
