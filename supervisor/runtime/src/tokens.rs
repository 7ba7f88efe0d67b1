//! Splits Python source into just enough tokens to find its imports. Any text gives some answer.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name, a keyword or a number.
    Word(&'a str),
    /// What stands between a string's quotes.
    Text(&'a str),
    Mark(char),
    /// The start of a logical line.
    Line {
        indented: bool,
    },
}

pub fn tokens(source: &str) -> Vec<Token<'_>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut rest, mut depth) = (source.trim_start_matches('\u{feff}'), 0_usize);
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        rest = match first {
            '#' => after.trim_start_matches(|c| !matches!(c, '\n' | '\r')),
            '\\' => after.trim_start_matches(['\r', '\n']),
            '\n' | '\r' if depth == 0 => {
                let indented = after.starts_with([' ', '\t']);
                tokens.push(Token::Line { indented });
                after
            }
            '"' | '\'' => {
                let (text, after) = string(rest);
                tokens.push(Token::Text(text));
                after
            }
            _ if is_word(first) => {
                let (word, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
                tokens.push(Token::Word(word));
                after
            }
            _ if first.is_whitespace() => after,
            _ => {
                depth += usize::from(matches!(first, '(' | '[' | '{'));
                depth = depth.saturating_sub(matches!(first, ')' | ']' | '}').into());
                tokens.push(Token::Mark(first));
                after
            }
        };
    }
    tokens
}

/// The content of the string that `source` starts with, and what follows it.
fn string(source: &str) -> (&str, &str) {
    let tripled = source.starts_with("\"\"\"") || source.starts_with("'''");
    let (quote, body) = source.split_at(if tripled { 3 } else { 1 });
    let mut chars = body.char_indices();
    while let Some((at, c)) = chars.next() {
        match body[at..].strip_prefix(quote) {
            Some(after) => return (&body[..at], after),
            None if c == '\\' => _ = chars.next(),
            None if c == '\n' && !tripled => return body.split_at(at),
            None => {}
        }
    }
    (body, "")
}

/// Whether Python source has this name outside its strings and comments.
pub fn mentions(source: &str, name: &str) -> bool {
    tokens(source).contains(&Token::Word(name))
}
