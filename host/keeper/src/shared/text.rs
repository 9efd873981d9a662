//! Short strings without an allocator.

use core::fmt::{self, Write};
use core::ops::Deref;

use rustix::io::{Errno, Result};

pub struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

/// A file's name, or a short path.
pub type Name = Text<128>;

impl<const N: usize> Text<N> {
    pub fn new(text: fmt::Arguments<'_>) -> Result<Self> {
        let mut new = Self { bytes: [0; N], len: 0 };
        new.push(text)?;
        Ok(new)
    }

    pub fn push(&mut self, text: fmt::Arguments<'_>) -> Result<()> {
        self.write_fmt(text).map_err(|_| Errno::NAMETOOLONG)
    }

    /// The text, and zeros up to its capacity.
    pub fn padded(&self) -> &[u8; N] {
        &self.bytes
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.len + text.len();
        self.bytes.get_mut(self.len..end).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.len = end;
        Ok(())
    }
}

impl<const N: usize> Deref for Text<N> {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}
