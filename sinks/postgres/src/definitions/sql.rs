//! SQL as `pg_dump --quote-all-identifiers` writes it, cut into pieces so that names can be read and replaced.

use std::fmt;

use crate::names::{Ident, TableName, join, literal};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Token {
    /// Identifiers with dots between them.
    Name(Vec<Ident>),
    /// The same as a `regclass` constant, as in `nextval`'s argument.
    Relation(Vec<Ident>),
    /// A keyword, a number, any other constant, or one character.
    Text(String),
    /// A line that begins with `--`, or with a backslash as `psql`'s commands do.
    Comment(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sql(pub Vec<Token>);

impl Token {
    pub fn is(&self, text: &str) -> bool {
        matches!(self, Self::Text(own) if own == text)
    }

    pub fn is_space(&self) -> bool {
        matches!(self, Self::Text(text) if text.trim().is_empty())
    }

    pub fn parts(&self) -> Option<&[Ident]> {
        if let Self::Name(parts) | Self::Relation(parts) = self { Some(parts) } else { None }
    }
}

/// The schema and the object with which a name begins.
pub fn qualified(parts: &[Ident]) -> Option<TableName> {
    let [schema, table, ..] = parts else { return None };
    Some(TableName { schema: schema.clone(), table: table.clone() })
}

impl Sql {
    pub fn parse(mut text: &str) -> Self {
        let mut tokens = Vec::new();
        while let Some(first) = text.chars().next() {
            let length_of = |is_part: fn(char) -> bool| text.find(|it| !is_part(it)).unwrap_or(text.len());
            let (token, length) = match first {
                '"' => name(text).map(|(parts, length)| (Some(Token::Name(parts)), length)),
                '\'' => quoted(text).map(|(content, length)| {
                    let relation = name(&content).filter(|_| text[length..].starts_with("::\"regclass\""));
                    (relation.map(|(parts, _)| Token::Relation(parts)), length)
                }),
                '$' => dollar_quoted(text).map(|length| (None, length)),
                _ if first == '\\' || text.starts_with("--") => {
                    let length = length_of(|it| it != '\n');
                    Some((Some(Token::Comment(text[..length].into())), length))
                }
                _ if first.is_whitespace() => Some((None, length_of(char::is_whitespace))),
                _ => Some((None, length_of(|it| it.is_alphanumeric() || it == '_'))).filter(|(_, length)| *length > 0),
            }
            .unwrap_or((None, first.len_utf8()));
            tokens.push(token.unwrap_or_else(|| Token::Text(text[..length].into())));
            text = &text[length..];
        }
        Self(tokens)
    }

    /// Without the spaces at either end.
    pub fn trimmed(tokens: &[Token]) -> Self {
        let start = tokens.iter().position(|token| !token.is_space()).unwrap_or(tokens.len());
        let end = tokens.iter().rposition(|token| !token.is_space()).map_or(start, |last| last + 1);
        Self(tokens[start..end].to_vec())
    }

    pub fn names(&self) -> impl Iterator<Item = &[Ident]> {
        self.0.iter().filter_map(Token::parts)
    }

    pub fn rename(&mut self, rename: impl Fn(&mut [Ident])) {
        for token in &mut self.0 {
            if let Token::Name(parts) | Token::Relation(parts) = token {
                rename(parts);
            }
        }
    }

    /// The indexes of the tokens that are in no brackets, the outermost brackets among them.
    fn outermost(&self) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        (0..self.0.len()).filter(move |&index| {
            let (token, before) = (&self.0[index], depth);
            depth += i32::from(token.is("(") || token.is("[")) - i32::from(token.is(")") || token.is("]"));
            before.min(depth) <= 0
        })
    }

    /// Where these words first stand outside brackets.
    pub fn find(&self, words: &[&str]) -> Option<usize> {
        self.outermost().find(|&index| {
            let mut rest = self.0[index..].iter().filter(|token| !token.is_space());
            !self.0[index].is_space() && words.iter().all(|word| rest.next().is_some_and(|token| token.is(word)))
        })
    }

    /// What comes before these words, and the rest if they are there.
    pub fn cut_at(&self, words: &[&str]) -> (Self, Option<Self>) {
        let (before, rest) = self.0.split_at(self.find(words).unwrap_or(self.0.len()));
        (Self::trimmed(before), (!rest.is_empty()).then(|| Self::trimmed(rest)))
    }

    /// The pieces between the separators that are outside brackets.
    pub fn split(&self, separator: &str) -> Vec<Self> {
        let ends = self.outermost().filter(|&index| self.0[index].is(separator)).chain([self.0.len()]);
        let mut start = 0;
        let pieces = ends.map(|end| Self::trimmed(&self.0[std::mem::replace(&mut start, end + 1)..end]));
        pieces.filter(|piece| !piece.0.is_empty()).collect()
    }

    /// What comes before the first parentheses, the items in them, and what follows.
    pub fn list(&self) -> Option<(Self, Vec<Self>, Self)> {
        let (open, close) = (self.find(&["("])?, self.find(&[")"])?);
        let items = Self(self.0.get(open + 1..close)?.to_vec()).split(",");
        Some((Self::trimmed(&self.0[..open]), items, Self::trimmed(&self.0[close + 1..])))
    }
}

/// The identifiers with which a text begins, and their length in it.
fn name(text: &str) -> Option<(Vec<Ident>, usize)> {
    let (mut parts, mut length) = (Vec::new(), 0);
    loop {
        let (part, own_length) = quoted(&text[length..]).filter(|_| text[length..].starts_with('"'))?;
        parts.push(Ident::existing(part));
        length += own_length;
        if !text[length..].starts_with(".\"") {
            return Some((parts, length));
        }
        length += 1;
    }
}

/// What stands between the quote with which a text begins and its match, and the length with both.
fn quoted(text: &str) -> Option<(String, usize)> {
    let (quote, mut end) = (text.get(..1)?, 0);
    while text[end..].starts_with(quote) {
        end += text[end + 1..].find(quote)? + 2;
    }
    Some((text[1..end - 1].replace(&quote.repeat(2), quote), end))
}

fn dollar_quoted(text: &str) -> Option<usize> {
    let tag = &text[..text[1..].find('$')? + 2];
    let is_tag = tag.chars().all(|it| it.is_alphabetic() || "$_".contains(it));
    is_tag.then(|| Some(text[tag.len()..].find(tag)? + 2 * tag.len()))?
}

impl fmt::Display for Sql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|token| match token {
            Token::Name(parts) => f.write_str(&join(parts, ".")),
            Token::Relation(parts) => f.write_str(&literal(&join(parts, "."))),
            Token::Text(text) | Token::Comment(text) => f.write_str(text),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_are_replaced() {
        let text = r#"X "a"."b""c" ('"a"', '"a"."it''s"'::"regclass", $_$ "a"; $1 $_$, $1, $2) -- "a""#;
        let mut sql = Sql::parse(text);
        assert_eq!(sql.to_string(), text);
        sql.rename(|parts| {
            parts.iter_mut().filter(|it| it.as_str() == "a").for_each(|it| *it = Ident::existing("z".into()))
        });
        assert_eq!(
            sql.to_string(),
            r#"X "z"."b""c" ('"a"', '"z"."it''s"'::"regclass", $_$ "a"; $1 $_$, $1, $2) -- "a""#
        );
    }

    #[test]
    fn a_list_is_split_outside_brackets_and_quotes() {
        let (head, items, tail) = Sql::parse(r#"T ("a,)" n(1,2) DEFAULT ARRAY[1, 2], ',') WITH (x)"#).list().unwrap();
        assert_eq!(join([head, tail].iter().chain(&items), "|"), r#"T|WITH (x)|"a,)" n(1,2) DEFAULT ARRAY[1, 2]|','"#);
    }

    #[test]
    fn text_that_breaks_off_is_kept_as_it_is() {
        for text in ["\"a", "'", "$a$ é", "\"a\".\"", "é'é\"", "'é'::\"regclass\"", ")("] {
            assert_eq!(Sql::parse(text).to_string(), text);
            assert!(Sql::parse(text).list().is_none());
        }
    }
}
