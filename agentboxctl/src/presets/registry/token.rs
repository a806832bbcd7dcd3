//! Some registries take their access token as a part of the URL's path.

/// Whether a URL in a tool's `settings` seems to have one.
pub fn is_in_a_path(settings: &str) -> bool {
    let urls = settings.split([' ', '\n', '"']).filter_map(|word| word.split_once("://"));
    urls.flat_map(|(_, rest)| rest.split('/').skip(1)).any(looks_random)
}

/// Unlike a name, a random text keeps changing between digits, small letters and capitals.
fn looks_random(segment: &str) -> bool {
    let characters = Vec::from_iter(segment.bytes().filter(u8::is_ascii_alphanumeric));
    let changes = characters.windows(2).filter(|pair| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    });
    characters.len() >= 16 && changes.count() >= 4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_told_from_names() {
        let has_token =
            |path| is_in_a_path(&format!("registry=https://a1b2c3d4e5f6g7h8.test/{path}/\n"));
        for path in [
            "Xk3fQ9bTz7LmW2pR/acme/python/simple",
            "F/acme/auth/3f2b8c1e-9d4a-4b7f-a1c3-5e6d7f8a9b0c/npm",
            "priv/9f86d081884c7d659a2feaa0c55ad015",
        ] {
            assert!(has_token(path), "{path}");
        }
        for path in
            ["", "api/npm/npm-virtual-prod-2024", "_packaging/MyCompanyPackages", "whl/cu121"]
        {
            assert!(!has_token(path), "{path}");
        }
    }
}
