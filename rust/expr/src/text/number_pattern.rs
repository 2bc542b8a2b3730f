//! The numeric patterns of TO_CHAR and TO_NUMBER.

use super::datetime_pattern::{strip_quoted, strip_word};
use super::format::put;
use super::number::parse_decimal;

pub(super) fn roman(mut number: i64) -> String {
    const NUMERALS: [(i64, &str); 13] = [
        (1000, "M"),
        (900, "CM"),
        (500, "D"),
        (400, "CD"),
        (100, "C"),
        (90, "XC"),
        (50, "L"),
        (40, "XL"),
        (10, "X"),
        (9, "IX"),
        (5, "V"),
        (4, "IV"),
        (1, "I"),
    ];
    let mut text = String::new();
    for (value, numeral) in NUMERALS {
        text.push_str(&numeral.repeat((number / value) as usize));
        number %= value;
    }
    text
}

pub(super) fn ordinal_suffix(number: i64) -> &'static str {
    match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Digit {
        zero: bool,
    },
    Point,
    Separator,
    /// `S`: a sign that touches the number.
    Anchored,
    /// `MI`, `PL` or `SG`: what stands in this place for a negative number, and for another.
    Placed(char, char),
    Brackets,
    Roman {
        upper: bool,
    },
    Ordinal {
        upper: bool,
    },
    Literal(char),
}

pub(crate) struct NumberPattern {
    items: Vec<Item>,
    padded: bool,
    pub whole_digits: usize,
    pub scale: usize,
}

impl NumberPattern {
    pub fn new(text: &str) -> Self {
        let (mut items, mut padded, mut rest) = (Vec::new(), true, text);
        while let Some(first) = rest.chars().next() {
            let upper = first.is_ascii_uppercase();
            let words = [
                ("MI", Item::Placed('-', ' ')),
                ("PL", Item::Placed(' ', '+')),
                ("SG", Item::Placed('-', '+')),
                ("PR", Item::Brackets),
                ("RN", Item::Roman { upper }),
                ("TH", Item::Ordinal { upper }),
            ];
            if let Some((_, after)) = strip_word(rest, "FM") {
                (padded, rest) = (false, after);
            } else if let Some((item, after)) =
                words.iter().find_map(|(word, item)| Some((*item, strip_word(rest, word)?.1)))
            {
                items.push(item);
                rest = after;
            } else if let Some((quoted, after)) = strip_quoted(rest) {
                items.extend(quoted.chars().map(Item::Literal));
                rest = after;
            } else {
                items.push(match first.to_ascii_uppercase() {
                    digit @ ('9' | '0') => Item::Digit { zero: digit == '0' },
                    '.' | 'D' => Item::Point,
                    ',' | 'G' => Item::Separator,
                    'S' => Item::Anchored,
                    'L' => Item::Literal('$'),
                    _ => Item::Literal(first),
                });
                rest = &rest[first.len_utf8()..];
            }
        }
        let digits = |items: &[Item]| items.iter().filter(|item| matches!(item, Item::Digit { .. })).count();
        let (whole, fraction) =
            items.split_at(items.iter().position(|&item| item == Item::Point).unwrap_or(items.len()));
        Self { whole_digits: digits(whole), scale: digits(fraction), padded, items }
    }

    /// `number` is plain decimal text that has already been rounded to [`Self::scale`].
    pub fn format(&self, number: &str, out: &mut String) {
        let negative = number.starts_with('-') && number.contains(|c| ('1'..='9').contains(&c));
        let magnitude = number.trim_start_matches('-');
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let whole = if self.scale > 0 { whole.trim_start_matches('0') } else { whole };
        let overflow = whole.len() > self.whole_digits || !whole.bytes().all(|byte| byte.is_ascii_digit());
        let digit_items = || self.items.iter().filter(|item| matches!(item, Item::Digit { .. }));
        let is_zero = |item: &Item| *item == Item::Digit { zero: true };
        let blanks = if overflow { 0 } else { self.whole_digits - whole.len() };
        let first_shown = digit_items().take(blanks).position(is_zero).unwrap_or(blanks);
        let kept_fraction = fraction.trim_end_matches('0').len();
        let last_zero = digit_items().enumerate().filter(|(_, item)| is_zero(item)).map(|(index, _)| index + 1).last();
        let end_shown =
            if self.padded { usize::MAX } else { (self.whole_digits + kept_fraction).max(last_zero.unwrap_or(0)) };
        let digits = format!("{whole:0>0$}{fraction:0<1$}", self.whole_digits, self.scale);

        let starts = |item: &Item| matches!(item, Item::Digit { .. } | Item::Point);
        let first_digit = self.items.iter().position(starts).unwrap_or(0);
        let sign = if negative { '-' } else { '+' };
        let mut leading = match self
            .items
            .iter()
            .position(|item| matches!(item, Item::Anchored | Item::Placed('-', _) | Item::Brackets))
        {
            Some(at) if self.items[at] == Item::Brackets => Some(if negative { '<' } else { ' ' }),
            Some(at) => (self.items[at] == Item::Anchored && at < first_digit).then_some(sign),
            None => Some(if negative { '-' } else { ' ' }),
        };
        let mut push = |text: char, padding: bool| out.extend((self.padded || !padding).then_some(text));
        let (mut position, mut started) = (0, false);
        for (index, &item) in self.items.iter().enumerate() {
            if item == Item::Point || starts(&item) && position >= first_shown {
                started = true;
                leading.take().into_iter().for_each(|sign| push(sign, sign == ' '));
            }
            match item {
                Item::Digit { .. } => {
                    match () {
                        () if !started => push(' ', true),
                        () if overflow => push('#', false),
                        () if position < end_shown => push(digits.as_bytes()[position].into(), false),
                        () => {}
                    }
                    position += 1;
                }
                Item::Point => push('.', false),
                Item::Separator => push(if started { ',' } else { ' ' }, !started),
                Item::Anchored if index > first_digit => push(sign, false),
                Item::Anchored => {}
                Item::Placed(minus, plus) => {
                    let sign = if negative { minus } else { plus };
                    push(sign, sign == ' ');
                }
                Item::Brackets => push(if negative { '>' } else { ' ' }, !negative),
                Item::Literal(literal) => push(literal, false),
                Item::Ordinal { upper } | Item::Roman { upper } => {
                    let value = whole.parse().unwrap_or(0);
                    let mut word = String::new();
                    match item {
                        Item::Ordinal { .. } if !negative && self.scale == 0 => word.push_str(ordinal_suffix(value)),
                        Item::Ordinal { .. } => {}
                        _ if negative || !(1..4000).contains(&value) => word = "#".repeat(15),
                        _ => put!(&mut word, "{:>15}", roman(value)),
                    }
                    let word = if upper { word.to_ascii_uppercase() } else { word.to_ascii_lowercase() };
                    word.chars().for_each(|letter| push(letter, letter == ' '));
                }
            }
        }
    }

    /// The unscaled value of the digits, point and sign in `text`, as far as the pattern has room.
    pub fn parse(&self, text: &str) -> Option<i128> {
        let mut number: String = text.chars().filter(|&c| c.is_ascii_digit() || c == '.').collect();
        if !number.contains('.') && number.len() > self.whole_digits && self.scale == 0 {
            number.truncate(self.whole_digits);
        }
        let value = parse_decimal(number.as_bytes(), self.scale as u8, false)?;
        Some(if text.contains(['-', '<']) { -value } else { value })
    }
}
