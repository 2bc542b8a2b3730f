//! Runs a regular expression over many short texts side by side.
//!
//! On one text, each step of an automaton waits for the step before, and the loop's end is mispredicted. Here the
//! regex crate's automaton is copied into a plain table, and 32 texts take each step together. A text that is long or
//! not ASCII is left undecided, for the regex crate itself.

use std::ops::Range;

use columnar::Strings;
use fancy_regex::{Assertion, Expr as Syntax};
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};

const LANES: usize = 32;
/// So many lanes' states stay in registers.
const REGISTERS: usize = 8;
/// Texts are fetched so many bytes at a time.
const PIECE: usize = 16;
const STEP_LIMIT: usize = 15 * PIECE;
/// No UTF-8 has this byte, so it can stand for the end of a text.
const END: u8 = 0xFF;

/// States that lead only to themselves.
const DEAD: u8 = 0;
const UNDECIDED: u8 = 1;
/// From here on, a state says that a match ended just before the byte that led to it. The first leads to [`DEAD`].
const MATCHED: u8 = 128;

/// What was found in a text. `None` if that is undecided.
pub(super) type Outcome<T> = Option<Option<T>>;

struct Table {
    next: Box<[[u8; 256]; 256]>,
    /// At the edge of a text, and within one.
    starts: [u8; 2],
}

impl Table {
    /// `None` if there are too many states.
    fn new(pattern: &str, backwards: bool) -> Option<Self> {
        let kind = if backwards { MatchKind::All } else { MatchKind::LeftmostFirst };
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(kind).minimum_cache_clear_count(Some(0)))
            .thompson(thompson::Config::new().reverse(backwards).which_captures(thompson::WhichCaptures::None))
            .build(pattern)
            .ok()?;
        let (mut cache, mut found) = (dfa.create_cache(), Vec::<(LazyStateID, u8)>::new());
        let (mut plain, mut matched) = (UNDECIDED + 1..MATCHED, MATCHED + 1..=u8::MAX);
        let mut number = |state: LazyStateID, found: &mut Vec<(LazyStateID, u8)>| {
            if let Some(&(_, number)) = found.iter().find(|(known, _)| *known == state) {
                return Some(number);
            } else if state.is_dead() {
                return Some(DEAD);
            }
            Some(found.push_mut((state, if state.is_match() { matched.next() } else { plain.next() }?)).1)
        };
        let start = start::Config::new().anchored(if backwards { Anchored::Yes } else { Anchored::No });
        let [edge, within] = [None, Some(b' ')]
            .map(|before| number(dfa.start_state(&mut cache, &start.clone().look_behind(before)).ok()?, &mut found));
        let mut next: Box<[[u8; 256]; 256]> = vec![[DEAD; 256]; 256].try_into().ok()?;
        next[usize::from(UNDECIDED)].fill(UNDECIDED);
        let mut done = 0;
        while let Some(&(state, own)) = found.get(done) {
            let row = &mut next[usize::from(own)];
            row.fill(UNDECIDED);
            for byte in 0..128 {
                row[usize::from(byte)] = number(dfa.next_state(&mut cache, state, byte).ok()?, &mut found)?;
            }
            row[usize::from(END)] = if dfa.next_eoi_state(&mut cache, state).ok()?.is_match() { MATCHED } else { DEAD };
            done += 1;
        }
        Some(Self { next, starts: [edge?, within?] })
    }

    /// How many bytes from its start, or from its end, each text's last match ends. With `any`, some match's.
    fn run<const BACKWARDS: bool>(
        &self,
        texts: &[&[u8]; LANES],
        mut states: [u8; LANES],
        any: bool,
    ) -> [Outcome<usize>; LANES] {
        // Each is one more than a match's distance.
        let mut ends = [0u8; LANES];
        for first in (0..STEP_LIMIT).step_by(PIECE) {
            let (pieces, mut trace) = (pieces::<BACKWARDS>(texts, first), [[DEAD; LANES]; PIECE]);
            for lanes in (0..LANES).step_by(REGISTERS) {
                let mut own: [_; REGISTERS] = std::array::from_fn(|lane| states[lanes + lane]);
                for (step, reached) in trace.iter_mut().enumerate() {
                    if step % 4 == 0 && own.iter().fold(DEAD, |any, state| any | state) <= UNDECIDED {
                        break;
                    }
                    for (lane, state) in (lanes..).zip(&mut own) {
                        let byte = pieces[lane][if BACKWARDS { PIECE - 1 - step } else { PIECE + step }];
                        *state = self.next[usize::from(*state)][usize::from(byte)];
                        reached[lane] = *state;
                    }
                }
                states[lanes..][..REGISTERS].copy_from_slice(&own);
            }
            for (reached, end) in trace.iter().zip(first as u8 + 1..) {
                ends = std::array::from_fn(|lane| ends[lane].max(if reached[lane] >= MATCHED { end } else { 0 }));
            }
            if any {
                states = std::array::from_fn(|lane| if ends[lane] > 0 { DEAD } else { states[lane] });
            }
            if states.iter().fold(DEAD, |most, &state| most.max(state)) <= UNDECIDED {
                break;
            }
        }
        std::array::from_fn(|lane| (states[lane] == DEAD).then(|| usize::from(ends[lane]).checked_sub(1)))
    }
}

/// From the middle of each array on, in the direction of reading: a text's bytes after `skipped`, and then [`END`]s.
#[inline(never)]
fn pieces<const BACKWARDS: bool>(texts: &[&[u8]; LANES], skipped: usize) -> [[u8; 2 * PIECE]; LANES] {
    let mut pieces = [[END; 2 * PIECE]; LANES];
    for (text, piece) in texts.iter().zip(&mut pieces) {
        let place = |from: usize, length: usize, all: usize| if BACKWARDS { all - from - length } else { from };
        // Near the end, the last whole piece is copied so that what was read lies before the middle.
        let mut copy = |length: usize| {
            let from = skipped.min(text.len() - length);
            let to = place(PIECE - (skipped - from).min(length), length, 2 * PIECE);
            piece[to..][..length].copy_from_slice(&text[place(from, length, text.len())..][..length]);
        };
        if text.len() >= PIECE { copy(PIECE) } else { copy(text.len()) }
    }
    pieces
}

pub(super) struct Automaton {
    forwards: Table,
    /// From the end of a match to its start.
    backwards: Table,
    ends_with_text: bool,
}

impl Automaton {
    /// `None` for a pattern that looks around, refers back or is too intricate.
    pub fn new(pattern: &str) -> Option<Self> {
        use Syntax::*;
        let (tree, mut plain) = (Syntax::parse_tree(pattern).ok()?.expr, String::new());
        let is_regular = |part: &Syntax| match part {
            Assertion(place) => matches!(place, self::Assertion::StartText | self::Assertion::EndText),
            Empty | Any { .. } | Literal { .. } | Concat(_) | Alt(_) | Group(_) | Repeat { .. } | Delegate { .. } => {
                true
            }
            _ => false,
        };
        (!tree.has_descendant_or_self(|part| !is_regular(part))).then(|| tree.to_str(&mut plain, 0))?;
        let last =
            std::iter::successors(Some(&tree), |part| if let Concat(parts) = part { parts.last() } else { None });
        let ends_with_text = matches!(last.last(), Some(Assertion(self::Assertion::EndText)));
        Some(Self { forwards: Table::new(&plain, false)?, backwards: Table::new(&plain, true)?, ends_with_text })
    }

    /// Whether texts like these are short enough, and so many that making the tables pays.
    pub fn suits(texts: &Strings) -> bool {
        texts.len() >= 1024 && texts.spilled_bytes() < texts.len() * STEP_LIMIT / 2
    }

    fn by_lanes<T>(texts: &Strings, rows: &[u32], run: impl Fn(&[&[u8]; LANES]) -> [T; LANES]) -> Vec<T> {
        let mut outcomes = Vec::with_capacity(rows.len() + LANES);
        for some in rows.chunks(LANES) {
            outcomes.extend(run(&std::array::from_fn(|lane| {
                texts.get(some[lane.min(some.len() - 1)] as usize).as_bytes()
            })));
        }
        outcomes.truncate(rows.len());
        outcomes
    }

    /// Whether each of the rows has a match. `None` where that is undecided.
    pub fn matches(&self, texts: &Strings, rows: &[u32]) -> Vec<Option<bool>> {
        let Self { forwards, backwards, ends_with_text } = self;
        Self::by_lanes(texts, rows, |texts| {
            let ends = match ends_with_text {
                true => backwards.run::<true>(texts, [backwards.starts[0]; LANES], true),
                false => forwards.run::<false>(texts, [forwards.starts[0]; LANES], true),
            };
            ends.map(|end| end.map(|end| end.is_some()))
        })
    }

    /// The bytes of each row's first match.
    pub fn first_matches(&self, texts: &Strings, rows: &[u32]) -> Vec<Outcome<Range<usize>>> {
        let Self { forwards, backwards, .. } = self;
        Self::by_lanes(texts, rows, |texts| {
            let ends = forwards.run::<false>(texts, [forwards.starts[0]; LANES], false);
            let start = |lane: usize| {
                ends[lane].flatten().map_or(DEAD, |end| backwards.starts[usize::from(end < texts[lane].len())])
            };
            let heads = std::array::from_fn(|lane| ends[lane].flatten().map_or(texts[lane], |end| &texts[lane][..end]));
            let lengths = backwards.run::<true>(&heads, std::array::from_fn(start), false);
            std::array::from_fn(|lane| match ends[lane]? {
                Some(end) => Some(Some(end - lengths[lane]??..end)),
                None => Some(None),
            })
        })
    }
}
