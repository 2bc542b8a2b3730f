//! sqlparser's Redshift dialect, with Redshift's operators and their precedence.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, RedshiftSqlDialect};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Word};

// On sqlparser's scale, comparisons are 20, sums 30, products 40 and `::` 50.
const IS: u8 = 17;
const CONCAT: u8 = 21;
const BITWISE: u8 = 22;
const ABSOLUTE: u8 = 35;
const POWER: u8 = 42;
const SIGN: u8 = 45;

#[derive(Debug)]
pub struct Redshift;

macro_rules! enable {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Redshift {
    fn dialect(&self) -> TypeId {
        TypeId::of::<RedshiftSqlDialect>()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        RedshiftSqlDialect {}.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter != '#' && RedshiftSqlDialect {}.is_identifier_part(letter)
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '"'
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        RedshiftSqlDialect {}.is_reserved_for_identifier(keyword)
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        UNRESERVED.contains(keyword) || RedshiftSqlDialect {}.is_column_alias(keyword, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        UNRESERVED.contains(keyword)
            || *keyword == Keyword::START && !parser.peek_keyword(Keyword::WITH)
            || RedshiftSqlDialect {}.is_table_alias(keyword, parser)
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    enable! {
        allow_extract_custom, allow_extract_single_quotes, convert_type_before_value, supports_bitwise_shift_operators,
        supports_connect_by, supports_filter_during_aggregation, supports_group_by_expr, supports_nested_comments,
        supports_notnull_operator, supports_outer_join_operator, supports_select_exclude, supports_select_wildcard_exclude,
        supports_string_literal_backslash_escape, supports_string_literal_concatenation_with_newline,
        supports_tilde_like_match_operator, supports_top_before_distinct, supports_window_function_null_treatment_arg,
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::Word(ref word) if is_postfix_isnull(word, parser) => IS,
            Token::Caret => POWER,
            Token::StringConcat => CONCAT,
            Token::Ampersand | Token::Pipe | Token::Sharp | Token::ShiftLeft | Token::ShiftRight => BITWISE,
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let (op, precedence) = match &parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, SIGN),
            Token::Plus => (UnaryOperator::Plus, SIGN),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, POWER),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, POWER),
            Token::AtSign => (UnaryOperator::PGAbs, ABSOLUTE),
            Token::Tilde => (UnaryOperator::BitwiseNot, BITWISE),
            Token::Word(word) if RESERVED.contains(&word.keyword) => {
                return Some(parser.expected("an expression", parser.peek_token()));
            }
            Token::Word(word) if is_plain_name(word, &parser.peek_nth_token_ref(1).token) => {
                return Some(parser.parse_identifier().map(Expr::Identifier));
            }
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        if matches!(&parser.peek_token_ref().token, Token::Word(word) if is_postfix_isnull(word, parser)) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        let xor = |right| Expr::BinaryOp {
            left: Box::new(left.clone()),
            op: BinaryOperator::PGBitwiseXor,
            right: Box::new(right),
        };
        parser.consume_token(&Token::Sharp).then(|| parser.parse_subexpr(precedence).map(xor))
    }
}

/// sqlparser would take these for column names, and report a missing expression somewhere else.
const RESERVED: [Keyword; 9] = [
    Keyword::FROM,
    Keyword::WHERE,
    Keyword::GROUP,
    Keyword::ORDER,
    Keyword::HAVING,
    Keyword::UNION,
    Keyword::SELECT,
    Keyword::AND,
    Keyword::THEN,
];

/// Other dialects give these a meaning after a table or a select item; in Redshift they are aliases.
const UNRESERVED: [Keyword; 9] = [
    Keyword::SAMPLE,
    Keyword::VIEW,
    Keyword::FORMAT,
    Keyword::SETTINGS,
    Keyword::SORT,
    Keyword::CLUSTER,
    Keyword::OUTPUT,
    Keyword::RETURNING,
    Keyword::DISTRIBUTE,
];

fn is_postfix_isnull(word: &Word, parser: &Parser) -> bool {
    word.value == "isnull" && word.quote_style.is_none() && parser.peek_nth_token_ref(1).token != Token::LParen
}

/// Whether a word that can start a special form is, by what follows it, only a column's name.
fn is_plain_name(word: &Word, next: &Token) -> bool {
    match (word.keyword, next) {
        (_, Token::Period | Token::LParen | Token::SingleQuotedString(_)) => false,
        (Keyword::INTERVAL, next) => !matches!(next, Token::Number(..) | Token::Placeholder(_)),
        (Keyword::TRIM, _) => true,
        (Keyword::DATE | Keyword::TIME | Keyword::TIMESTAMP | Keyword::TEXT, Token::Word(alias)) => {
            alias.quote_style.is_some()
        }
        _ => false,
    }
}
