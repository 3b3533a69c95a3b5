//! W3C Trace Context, which passes from a record's headers to its message's.

use crate::Headers;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// The specification lets a longer `tracestate` be dropped.
const MAX_BYTES: usize = 512;

/// The values of a record's `traceparent` and `tracestate`. Both are printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    /// The trace and the span.
    pub parent: String,
    /// What vendors add.
    pub state: Option<String>,
}

impl TraceContext {
    /// `None` if there is no `traceparent`, or a malformed one, which the specification says to ignore.
    pub fn of(headers: &Headers) -> Option<Self> {
        let text = |name| {
            let is_printable =
                |bytes: &&[u8]| bytes.len() <= MAX_BYTES && bytes.iter().all(|byte| matches!(byte, b' '..=b'~'));
            str::from_utf8(headers.get(name).filter(is_printable)?).ok()
        };
        let parent = text(PARENT)?;
        let is_hex = |field: &&str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let is_well_formed = parent.split('-').take(4).filter(is_hex).map(str::len).eq([2, 32, 16, 2]);
        is_well_formed.then(|| Self { parent: parent.into(), state: text(STATE).map(String::from) })
    }

    /// Each header's name and value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        [(PARENT, self.parent.as_str())].into_iter().chain(self.state.as_deref().map(|state| (STATE, state)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn passed_on(parent: &str, state: &str) -> Vec<String> {
        let mut headers = Headers::default();
        headers.push(PARENT.as_bytes(), Some(parent.as_bytes()));
        headers.push(STATE.as_bytes(), Some(state.as_bytes()));
        TraceContext::of(&headers).iter().flat_map(TraceContext::headers).map(|(_, value)| value.into()).collect()
    }

    #[test]
    fn only_what_is_well_formed_is_passed_on() {
        assert_eq!(passed_on(EXAMPLE, "a=1"), [EXAMPLE, "a=1"]);
        assert_eq!(passed_on(EXAMPLE, "a=1\r\nx: y"), [EXAMPLE]);
        for parent in ["", "4111111111111111", &EXAMPLE[1..], &EXAMPLE.replace('a', "z"), &format!("{EXAMPLE}-\n")] {
            assert_eq!(passed_on(parent, "a=1"), [""; 0], "{parent}");
        }
    }
}
