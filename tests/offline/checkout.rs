//! The files of the checkout, for tests that read them.

use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files with this extension in a folder, at any depth.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

pub fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The Rust files in a folder of the checkout, without those that hold only tests.
pub fn product_files(folder: &str) -> Vec<PathBuf> {
    let is_test_code = |file: &PathBuf| {
        let file = file.strip_prefix(root()).unwrap().with_extension("");
        file.iter().any(|part| part == "tests" || part == "simulation")
    };
    files(&root().join(folder), "rs").into_iter().filter(|file| !is_test_code(file)).collect()
}

/// Leaves out what lies between `#[cfg(test)]` and the end of its item.
pub fn without_test_items(tokens: TokenStream) -> Vec<TokenTree> {
    let mut is_for_tests = false;
    let keep = |token: &TokenTree| {
        let was_for_tests = is_for_tests;
        is_for_tests = match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => false,
            TokenTree::Group(group) => was_for_tests || group.to_string().replace(' ', "") == "[cfg(test)]",
            other => was_for_tests && !is_one_of(other, &[";"]),
        };
        !was_for_tests
    };
    tokens.into_iter().filter(keep).collect()
}

pub fn is_one_of(token: &TokenTree, texts: &[&str]) -> bool {
    !matches!(token, TokenTree::Group(_)) && texts.contains(&token.to_string().as_str())
}
