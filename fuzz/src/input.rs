//! Reading a fuzzer's bytes as a script, and writing scripts as seeds.

use std::time::Duration;

/// The most steps that one input runs, which keeps every input quick.
const MAX_STEPS: usize = 96;
/// A patch ends at a gap this long, since a new one costs three bytes.
const GAP: usize = 4;

/// What is left of an input. Past its end it reads as zeros, so all bytes are a valid script.
pub(crate) struct Input<'a> {
    bytes: &'a [u8],
    steps: usize,
}

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, steps: 0 }
    }

    /// The next step, which is one of `kinds`.
    pub(crate) fn step<T: Copy>(&mut self, kinds: &[T]) -> Option<T> {
        self.steps += 1;
        (!self.bytes.is_empty() && self.steps <= MAX_STEPS).then(|| self.choice(kinds))
    }

    pub(crate) fn choice<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    pub(crate) fn byte(&mut self) -> u8 {
        u8::from_le_bytes(self.array())
    }

    pub(crate) fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub(crate) fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    /// Up to a minute, and mostly far less.
    pub(crate) fn duration(&mut self) -> Duration {
        Duration::from_millis(u64::from(self.byte()).pow(2))
    }

    pub(crate) fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.take(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    /// Up to 255 bytes, after their count.
    pub(crate) fn chunk(&mut self) -> &'a [u8] {
        let length = self.byte();
        self.take(length.into())
    }

    /// `length` bytes, described as a filler and patches. Structures of kilobytes that are mostly
    /// padding then cost few bytes of input, and mutations land on their fields.
    pub(crate) fn sparse(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![self.byte(); length];
        for _ in 0..self.below(64) {
            let (offset, patch) = (self.u16(), self.chunk());
            overwrite(&mut bytes, offset.into(), patch);
        }
        bytes
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let taken;
        (taken, self.bytes) = self.bytes.split_at(length.min(self.bytes.len()));
        taken
    }
}

/// Copies as much of `patch` as fits to `offset`.
pub(crate) fn overwrite(bytes: &mut [u8], offset: usize, patch: &[u8]) {
    bytes.iter_mut().skip(offset).zip(patch).for_each(|(old, new)| *old = *new);
}

/// A seed under construction. Each method writes what its namesake in [`Input`] reads.
#[derive(Clone, Default)]
pub(crate) struct Script(pub(crate) Vec<u8>);

impl Script {
    pub(crate) fn step<T: PartialEq>(self, kinds: &[T], kind: T) -> Self {
        self.byte(kinds.iter().position(|it| *it == kind).expect("it is listed") as u8)
    }

    pub(crate) fn byte(self, value: u8) -> Self {
        self.array(&[value])
    }

    pub(crate) fn u16(self, value: u16) -> Self {
        self.array(&value.to_le_bytes())
    }

    pub(crate) fn u32(self, value: u32) -> Self {
        self.array(&value.to_le_bytes())
    }

    pub(crate) fn array(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub(crate) fn chunk(self, bytes: &[u8]) -> Self {
        self.byte(bytes.len().try_into().expect("it is short")).array(bytes)
    }

    pub(crate) fn sparse(self, bytes: &[u8]) -> Self {
        let filler = bytes.last().copied().unwrap_or(0);
        let mut patches: Vec<std::ops::Range<usize>> = Vec::new();
        for index in (0..bytes.len()).filter(|&index| bytes[index] != filler) {
            match patches.last_mut() {
                Some(last) if index - last.end < GAP && index - last.start < 255 => {
                    last.end = index + 1;
                }
                _ => patches.push(index..index + 1),
            }
        }
        assert!(patches.len() < 64, "the seed is not sparse");
        let start = self.byte(filler).byte(patches.len() as u8);
        patches.into_iter().fold(start, |script, at| script.u16(at.start as u16).chunk(&bytes[at]))
    }
}
