//! The names that people and tools give to a table's partitions.

/// Whether `name` is `root` with a suffix that has a number or says "default", as in `payments_y2026`.
pub fn is_numbered_partition(name: &str, root: &str) -> bool {
    let suffix = name.strip_prefix(root).filter(|suffix| !suffix.starts_with(char::is_alphabetic));
    suffix.is_some_and(|suffix| suffix.contains(|c: char| c.is_ascii_digit()) || suffix.ends_with("default"))
}
