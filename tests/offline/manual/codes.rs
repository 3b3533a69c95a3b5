//! The error codes in the source, against those in the runbook.
//!
//! A code is the first argument of a failure's constructor, or whatever follows a class in a list, as in
//! `(Class::Outage, "alarm", …)`. It is written there as a literal or as a constant.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};

use crate::offline::checkout::{is_one_of, product_files, read, root, without_test_items};

const CONSTRUCTORS: [&str; 5] = ["outage", "transient", "rejected", "blocked", "blocking"];
const CLASSES: [&str; 5] = ["Outage", "Transient", "Rejected", "Blocked", "Delivered"];

#[derive(Default)]
struct Findings {
    literals: BTreeSet<String>,
    /// The identifiers that stand where a code does.
    names: BTreeSet<String>,
    /// Every `const NAME: &str = "value"`.
    constants: Vec<(String, String)>,
}

impl Findings {
    fn search(&mut self, tokens: TokenStream) {
        let tokens = without_test_items(tokens);
        for start in 0..tokens.len() {
            match &tokens[start..] {
                [TokenTree::Group(group), ..] => self.search(group.stream()),
                [name, TokenTree::Group(arguments), ..] if is_one_of(name, &CONSTRUCTORS) => {
                    self.note_argument(arguments.stream());
                }
                [class, comma, rest @ ..] if is_one_of(class, &CLASSES) && is_one_of(comma, &[","]) => {
                    self.note_argument(rest.iter().cloned());
                }
                [keyword, name, _, _, _, _, value, ..] if is_one_of(keyword, &["const"]) => {
                    self.constants.extend(as_code(value).map(|value| (name.to_string(), value)));
                }
                _ => {}
            }
        }
    }

    fn note_argument(&mut self, tokens: impl IntoIterator<Item = TokenTree>) {
        for token in tokens.into_iter().take_while(|token| !is_one_of(token, &[","])) {
            match token {
                TokenTree::Group(branch) => self.note_argument(branch.stream()),
                TokenTree::Ident(name) => drop(self.names.insert(name.to_string())),
                other => self.literals.extend(as_code(&other)),
            }
        }
    }

    fn codes(self) -> BTreeSet<String> {
        let named = self.constants.into_iter().filter(|(name, _)| self.names.contains(name));
        named.map(|(_, value)| value).chain(self.literals).collect()
    }
}

fn as_code(token: &TokenTree) -> Option<String> {
    let text = token.to_string();
    let text = text.strip_prefix('"')?.strip_suffix('"')?;
    let is_snake_case = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    (is_snake_case && !text.is_empty()).then(|| text.to_owned())
}

fn codes_in_source() -> BTreeSet<String> {
    let mut findings = Findings::default();
    for file in ["src", "crates", "sinks"].into_iter().flat_map(product_files) {
        findings.search(read(&file).parse().unwrap());
    }
    findings.codes()
}

/// The first cells of the tables whose first column is `code`.
fn codes_in_runbook() -> BTreeSet<String> {
    let runbook = read(&root().join("docs/runbook.md"));
    let rows = runbook.split("\n\n").filter(|block| block.starts_with("| code |")).flat_map(str::lines);
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

#[test]
fn the_runbook_has_every_code_and_no_other() {
    let (source, runbook) = (codes_in_source(), codes_in_runbook());
    let missing: Vec<_> = source.difference(&runbook).collect();
    let gone: Vec<_> = runbook.difference(&source).collect();
    assert!(missing.is_empty() && gone.is_empty(), "docs/runbook.md lacks {missing:?}; the source lacks {gone:?}");
}
