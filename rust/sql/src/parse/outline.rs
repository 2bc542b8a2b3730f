//! What a server needs to know of SQL before it runs, from its tokens alone.

use columnar::{Result, bail};
use sqlparser::tokenizer::Token;

use super::ParseOptions;
use super::tokens::Script;

/// The protocol counts parameters in 16 bits.
const PARAMETER_LIMIT: usize = 65_535;

pub struct Outline {
    pub is_empty: bool,
    /// The highest `$n`.
    pub parameters: usize,
    /// False only if it certainly returns none.
    pub returns_rows: bool,
}

fn first_word<'a>(mut tokens: impl Iterator<Item = &'a Token>) -> Option<&'a str> {
    let first = tokens.find(|token| !matches!(token, Token::Whitespace(_) | Token::EOF))?;
    Some(if let Token::Word(word) = first { &word.value } else { "" })
}

/// The statements of a script, and whether any of them begins or ends a transaction.
pub fn split_script(sql: &str) -> Result<(Vec<String>, bool)> {
    let (script, tokens) = Script::tokenize(sql, ParseOptions::default())?;
    let (mut statements, mut is_managed) = (Vec::new(), false);
    for tokens in tokens.split(|token| token.token == Token::SemiColon) {
        let Some(verb) = first_word(tokens.iter().map(|token| &token.token)) else { continue };
        is_managed |= ["begin", "start", "commit", "end", "rollback", "abort"].contains(&verb);
        statements.push(script.written().between(tokens[0].span.start, tokens[tokens.len() - 1].span.end).into());
    }
    Ok((statements, is_managed))
}

pub fn outline(sql: &str) -> Result<Outline> {
    let (_, tokens) = Script::tokenize(sql, ParseOptions::default())?;
    let statements = tokens.split(|token| token.token == Token::SemiColon);
    let verbs: Vec<_> = statements.filter_map(|tokens| first_word(tokens.iter().map(|token| &token.token))).collect();
    let number =
        |token: &Token| if let Token::Placeholder(name) = token { name[1..].parse::<usize>().ok() } else { None };
    let parameters =
        tokens.iter().filter_map(|token| number(&token.token)).max().filter(|_| verbs != ["prepare"]).unwrap_or(0);
    if verbs.len() > 1 {
        bail!(Programming, "syntax error: a prepared statement is one statement, and this has {}", verbs.len());
    } else if parameters > PARAMETER_LIMIT {
        bail!(Programming, "too many parameters: the limit is {PARAMETER_LIMIT}");
    }
    let with_rows =
        ["", "select", "with", "values", "explain", "show", "fetch", "execute", "analyze", "analyse", "offload"];
    Ok(Outline {
        is_empty: verbs.is_empty(),
        parameters,
        returns_rows: verbs.iter().any(|verb| with_rows.contains(verb)),
    })
}
