//! Patterns of one class of characters or a run of them, such as `[^0-9]` and `\s+`. They match often, and a search for
//! each match would cost far more than its few bytes. In ASCII text, a table of the class does for the regex.

use fancy_regex::{Expr as Syntax, Regex};

pub(super) struct Letters {
    is_member: [bool; 256],
    in_runs: bool,
}

impl Letters {
    /// `None` for any other pattern.
    pub fn of(regex: &Regex) -> Option<Self> {
        let tree = Syntax::parse_tree(regex.as_str()).ok()?.expr;
        let (class, in_runs) = match &tree {
            Syntax::Repeat { child, lo: 1, hi: usize::MAX, greedy: true } => (&**child, true),
            other => (other, false),
        };
        let is_class = match class {
            Syntax::Literal { val, .. } => val.chars().count() == 1,
            other => matches!(other, Syntax::Delegate { .. }),
        };
        let is_member =
            |byte: usize| str::from_utf8(&[byte as u8]).is_ok_and(|letter| regex.is_match(letter).unwrap_or(false));
        is_class.then(|| Self { is_member: std::array::from_fn(is_member), in_runs })
    }

    /// For each byte, whether it is in a match, and whether one starts there.
    #[inline]
    fn marks(&self, text: &str) -> impl Iterator<Item = (u8, bool, bool)> {
        let mut continues = false;
        text.bytes().map(move |byte| {
            let is_member = self.is_member[usize::from(byte)];
            (byte, is_member, is_member & !std::mem::replace(&mut continues, is_member & self.in_runs))
        })
    }

    /// How many matches there are, unless the text is not ASCII.
    pub fn count(&self, text: &str) -> Option<i64> {
        text.is_ascii().then(|| self.marks(text).map(|(_, _, starts)| i64::from(starts)).sum())
    }

    /// Writes the text with each match replaced by at most one character. False if that is not what is asked.
    pub fn replace(&self, text: &str, replacement: &str, out: &mut String) -> bool {
        let (&[letter], true) = (if replacement.is_empty() { b" " } else { replacement.as_bytes() }, text.is_ascii())
        else {
            return false;
        };
        let (mut bytes, mut length) = (std::mem::take(out).into_bytes(), 0);
        bytes.resize(text.len(), 0);
        for (byte, is_member, starts) in self.marks(text) {
            bytes[length] = if is_member { letter } else { byte };
            length += usize::from(!is_member | starts & !replacement.is_empty());
        }
        bytes.truncate(length);
        *out = String::from_utf8(bytes).expect("it is ASCII");
        true
    }
}
