//! Links between the pages, and from them into the checkout.

use std::collections::HashSet;
use std::path::Path;

use crate::offline::checkout::{files, read, root};

/// The lines outside fenced code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut is_code = false;
    page.lines().filter(move |line| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    })
}

fn links(page: &str) -> impl Iterator<Item = &str> {
    let targets = prose(page).flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://"))
}

/// As GitHub makes them from the headings. A repeated one is numbered.
fn anchors(page: &str) -> HashSet<String> {
    let mut anchors = HashSet::new();
    for heading in prose(page).filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')) {
        let plain = heading.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        let first = plain.replace(' ', "-");
        let mut anchor = first.clone();
        let mut number = 0;
        while !anchors.insert(anchor) {
            number += 1;
            anchor = format!("{first}-{number}");
        }
    }
    anchors
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    target.exists() && anchor.is_none_or(|anchor| anchors(&read(&target)).contains(anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in files(&root().join("docs"), "md").into_iter().chain([root().join("README.md")]) {
        let text = read(&page);
        broken.extend(links(&text).filter(|link| !resolves(&page, link)).map(|link| (page.clone(), link.to_owned())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = read(&root().join("README.md"));
    let linked: HashSet<_> = links(&readme).map(|link| root().join(link)).collect();
    let mut pages = files(&root().join("docs"), "md");
    pages.retain(|page| !linked.contains(page));
    assert!(pages.is_empty(), "{pages:#?}");
}
