//! Shortens text, which may be as long as a frame, for quoting in messages.

use std::borrow::Cow;

/// The first `max_chars` characters of `text`, followed by `...` if there were more.
pub fn shorten(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]).into(),
        None => text.into(),
    }
}

/// Keeps at most `limit` bytes of UTF-8 `text`, from its head and tail, and says what is missing.
pub(crate) fn excerpt(text: impl AsRef<[u8]>, limit: usize) -> String {
    let text = text.as_ref();
    if text.len() <= limit {
        return String::from_utf8_lossy(text).into_owned();
    }
    let starts_character = |&at: &usize| text[at] & 0xC0 != 0x80;
    let head = (0..=limit / 2).rfind(starts_character).unwrap_or(0);
    let tail = (text.len() - limit / 2..text.len()).find(starts_character).unwrap_or(text.len());
    format!(
        "{} [{} bytes left out] {}",
        String::from_utf8_lossy(&text[..head]),
        tail - head,
        String::from_utf8_lossy(&text[tail..]),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("ééé", 3), "ééé");
        assert_eq!(shorten("éééé", 3), "ééé...");
    }

    #[test]
    fn text_is_cut_only_past_the_limit() {
        assert_eq!(excerpt("abcdef", 6), "abcdef");
        assert_eq!(excerpt("abcdefg", 6), "abc [1 bytes left out] efg");
    }

    #[test]
    fn no_character_is_split() {
        assert_eq!(excerpt("ééééé", 6), "é [6 bytes left out] é");
    }
}
