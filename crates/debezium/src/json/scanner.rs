//! Parses one level of a JSON text, checking all of it and borrowing from it.
//!
//! serde_json can do the same with `RawValue`, but that took a quarter of the process's time. `tests::fuzz::json`
//! compares this with serde_json.

use std::borrow::Cow;

use super::datum::Datum;
use crate::error::DecodeError;

pub type Member<'a> = (Cow<'a, str>, Datum<'a>);
pub type Inner<'a> = (&'a str, Vec<Member<'a>>);

pub fn value(json: &str) -> Result<Datum<'_>, DecodeError> {
    Scanner::whole(json, Scanner::datum)
}

/// Unlike [`value`] it unescapes nothing, and so lets a lone surrogate pass, as PostgreSQL's `json` does.
pub fn check(json: &str) -> Result<(), DecodeError> {
    Scanner::whole(json, |scanner| match scanner.token() {
        Some(b'"') => scanner.skip_string(),
        _ => scanner.datum().map(drop),
    })
}

/// It stops at `limit`, before the memory is taken.
pub fn items(json: &str, limit: usize) -> Result<Vec<Datum<'_>>, DecodeError> {
    Scanner::whole(json, |scanner| scanner.parts(*b"[]", limit, Scanner::datum))
}

/// It stops at `limit`, before the memory is taken.
pub fn members(json: &str, limit: usize) -> Result<Vec<Member<'_>>, DecodeError> {
    Scanner::whole(json, |scanner| scanner.parts(*b"{}", limit, Scanner::member))
}

/// Like [`members`], but the objects among them are parsed in the same pass, and come with their text.
pub fn two_levels(json: &str, limit: usize) -> Result<(Vec<Member<'_>>, Vec<Inner<'_>>), DecodeError> {
    let mut inner = Vec::new();
    let members = Scanner::whole(json, |scanner| {
        scanner.parts(*b"{}", limit, |scanner| {
            let name = scanner.name()?;
            if scanner.token() != Some(b'{') {
                return Ok((name, scanner.datum()?));
            }
            let (start, members) = (scanner.at, scanner.parts(*b"{}", limit, Scanner::member)?);
            inner.push((&json[start..scanner.at], members));
            Ok((name, Datum::Object(&json[start..scanner.at])))
        })
    })?;
    Ok((members, inner))
}

/// Small, so that results pass in registers. The scanner's position says where it is.
enum ScanError {
    Syntax,
    LoneSurrogate,
    TooMany(u32),
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T, ScanError>) -> Result<T, DecodeError> {
        let mut scanner = Self { text, at: 0 };
        match read(&mut scanner) {
            Ok(found) if scanner.token().is_none() => Ok(found),
            Ok(_) | Err(ScanError::Syntax) => Err(DecodeError::new(format!("not valid JSON (at byte {})", scanner.at))),
            Err(ScanError::LoneSurrogate) => Err(DecodeError::expected("valid Unicode")),
            Err(ScanError::TooMany(limit)) => {
                Err(DecodeError::new(format!("it has more items than the limit of {limit}")))
            }
        }
    }

    fn parts<T>(
        &mut self,
        [open, close]: [u8; 2],
        limit: usize,
        mut read: impl FnMut(&mut Self) -> Result<T, ScanError>,
    ) -> Result<Vec<T>, ScanError> {
        self.expect(open)?;
        // Room for Debezium's source block.
        let mut parts = Vec::with_capacity(20);
        while !self.take(close) {
            if !parts.is_empty() {
                self.expect(b',')?;
            }
            if parts.len() == limit {
                return Err(ScanError::TooMany(limit as u32));
            }
            parts.push(read(self)?);
        }
        Ok(parts)
    }

    #[inline(always)]
    fn member(&mut self) -> Result<Member<'a>, ScanError> {
        Ok((self.name()?, self.datum()?))
    }

    #[inline(always)]
    fn name(&mut self) -> Result<Cow<'a, str>, ScanError> {
        let name = self.string()?;
        self.expect(b':').map(|()| name)
    }

    #[inline(always)]
    fn datum(&mut self) -> Result<Datum<'a>, ScanError> {
        let (first, start) = (self.token(), self.at);
        match first {
            Some(b'"') => return self.string().map(Datum::Text),
            Some(b'{' | b'[') => self.skip_container()?,
            _ => self.skip_scalar()?,
        }
        Ok(match first {
            Some(b'n') => Datum::Null,
            Some(b't') => Datum::Bool(true),
            Some(b'f') => Datum::Bool(false),
            Some(b'{') => Datum::Object(&self.text[start..self.at]),
            Some(b'[') => Datum::List(&self.text[start..self.at]),
            _ => Datum::Number(&self.text[start..self.at]),
        })
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'a, str>, ScanError> {
        self.expect(b'"')?;
        let start = self.at;
        if self.finish_string()? {
            unescape(&self.text[start - 1..self.at]).map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(&self.text[start..self.at - 1]))
        }
    }

    /// Without recursion, so that no depth of nesting can overflow the stack.
    fn skip_container(&mut self) -> Result<(), ScanError> {
        let (mut close, mut outer) = (self.open(), Vec::new());
        let mut is_first = true;
        loop {
            if self.take(close) {
                let Some(next) = outer.pop() else { return Ok(()) };
                (close, is_first) = (next, false);
                continue;
            }
            if !std::mem::take(&mut is_first) {
                self.expect(b',')?;
            }
            if close == b'}' {
                self.skip_string()?;
                self.expect(b':')?;
            }
            match self.token() {
                Some(b'"') => self.skip_string()?,
                Some(b'{' | b'[') => {
                    outer.push(std::mem::replace(&mut close, self.open()));
                    is_first = true;
                }
                _ => self.skip_scalar()?,
            }
        }
    }

    /// Passes an opening bracket, and returns the one that closes it.
    fn open(&mut self) -> u8 {
        let close = if self.peek() == Some(b'{') { b'}' } else { b']' };
        self.at += 1;
        close
    }

    #[inline]
    fn skip_string(&mut self) -> Result<(), ScanError> {
        self.expect(b'"')?;
        self.finish_string().map(drop)
    }

    /// Passes the closing quote, and says whether there was an escape before it.
    #[inline(always)]
    fn finish_string(&mut self) -> Result<bool, ScanError> {
        let mut escaped = false;
        loop {
            self.at += plain_length(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(escaped);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return Err(ScanError::Syntax),
            };
            escaped = true;
        }
    }

    #[inline(always)]
    fn skip_scalar(&mut self) -> Result<(), ScanError> {
        self.at += match self.rest() {
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => return self.skip_number(),
        };
        Ok(())
    }

    #[inline]
    fn skip_number(&mut self) -> Result<(), ScanError> {
        self.skip_any(b"-");
        if !self.skip_any(b"0") {
            self.skip_digits()?;
        }
        if self.skip_any(b".") {
            self.skip_digits()?;
        }
        if self.skip_any(b"eE") {
            self.skip_any(b"+-");
            self.skip_digits()?;
        }
        Ok(())
    }

    fn skip_digits(&mut self) -> Result<(), ScanError> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(ScanError::Syntax) }
    }

    fn skip_any<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let found = bytes.iter().any(|&byte| self.peek() == Some(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn expect(&mut self, token: u8) -> Result<(), ScanError> {
        if self.take(token) { Ok(()) } else { Err(ScanError::Syntax) }
    }

    #[inline(always)]
    fn take(&mut self, token: u8) -> bool {
        let found = self.peek() == Some(token) || self.token() == Some(token);
        if found {
            self.at += 1;
        }
        found
    }

    /// Passes spacing, and returns the byte after it.
    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.peek() {
            self.at += 1;
        }
        self.peek()
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }
}

/// The string has been checked.
#[inline(never)]
fn unescape(quoted: &str) -> Result<String, ScanError> {
    let (mut text, mut rest) = (String::with_capacity(quoted.len()), &quoted[1..]);
    loop {
        let (plain, after) = rest.split_at(plain_length(rest.as_bytes()));
        text.push_str(plain);
        text.push(match after.as_bytes() {
            [b'"'] => return Ok(text),
            [_, byte @ (b'"' | b'\\' | b'/'), ..] => char::from(*byte),
            [_, b'n', ..] => '\n',
            // The rest is rare.
            _ => return serde_json::from_str(quoted).map_err(|_| ScanError::LoneSurrogate),
        });
        rest = &after[2..];
    }
}

/// How many bytes come before the first quote, backslash or control character. It looks at eight at a time.
#[inline(always)]
pub fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(word);
        let found = below(word, b' ') | equal(word, b'"') | equal(word, b'\\');
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}
