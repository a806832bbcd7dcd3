//! Each relative link in the README and the manual leads to a file, and to a heading if it names one.

use std::fs;
use std::path::Path;

const FOLDERS: [&str; 5] = [".", "docs", "docs/guides", "clients/python", "clients/typescript"];

#[test]
fn every_link_leads_somewhere() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = FOLDERS.iter().flat_map(|folder| fs::read_dir(project.join(folder)).unwrap());
    let pages = entries.map(|entry| entry.unwrap().path());
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        for rest in prose(&page).split("](").skip(1).filter(|it| !it.starts_with("http")) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    assert!(count > 100, "only {count} links were found");
}

/// The page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Anchors are made as GitHub makes them.
fn has_heading(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|heading| {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).eq(anchor.chars())
    })
}
