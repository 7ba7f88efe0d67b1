//! Finds the fenced code in a response. Quotes count in code, and not in the prose around it.

const FENCE: &str = "```";
/// Past so many strings with a fence in them, they are taken for blocks. This bounds the search.
const MAX_STRINGS: usize = 64;
/// No other word can stand before a string, so quotes after one are prose.
const KEYWORDS: &str = "return yield assert if elif else in is and or not case while";

pub struct Response<'a> {
    pub text: &'a str,
    /// Those of a fence for the sample's language.
    pub tags: &'a [&'a str],
}

pub struct Block {
    pub is_in_language: bool,
    pub code: String,
}

impl Response<'_> {
    /// Where the line of the first fence starts, if the text may itself be code.
    pub fn first_fence(&self) -> Option<usize> {
        self.next_fence(0, true).map(|at| self.line_start(at))
    }

    /// The code of a block that the prompt has opened, and where the text goes on after it.
    pub fn continued_block(&self) -> Option<(&str, usize)> {
        let at = self.next_fence(0, true)?;
        let (code, after) = (self.code(0, at), self.after_fence(at));
        let is_fence = |line: &&str| line.starts_with(FENCE) || line.ends_with(FENCE);
        let lines = self.text[at..].lines().map(str::trim);
        let fences = lines.filter(|it| is_fence(it) || self.opening(it).is_some());
        let has_tag = |line: &str| self.opening(line).is_some_and(|it| !it.1.is_empty());
        // Fences without a tag come in pairs, unless the first one closes.
        let closes = fences.take_while(|it| !has_tag(it)).count() % 2 == 1;
        (closes && !code.trim().is_empty() && !code.trim_end().ends_with(':'))
            .then_some((code, after))
    }

    /// Those that are not blank. One that is cut off runs to the next one, or to the end.
    pub fn blocks(&self, mut at: usize) -> Vec<Block> {
        let (mut blocks, mut inline) = (Vec::new(), None);
        while at < self.text.len() {
            let line = self.line(at);
            at += line.len();
            let Some((margin, tag)) = self.opening(line) else {
                let parts = line.split(FENCE).nth(1).and_then(|it| it.split_once(' '));
                inline = parts.filter(|it| self.is_own(it.0)).map(|it| it.1).or(inline);
                continue;
            };
            let (end, next) = match self.next_fence(at, false) {
                Some(end) if self.opening(self.line(end)).is_some_and(|it| self.is_own(it.1)) => {
                    (self.line_start(end), self.line_start(end))
                }
                Some(end) => (end, self.after_fence(end)),
                None => (self.text.len(), self.text.len()),
            };
            let lines = self.code(at, end).split_inclusive('\n');
            let code: String = lines.map(|it| it.strip_prefix(margin).unwrap_or(it)).collect();
            if !code.trim().is_empty() {
                blocks.push(Block { is_in_language: self.is_own(tag), code });
            }
            at = next;
        }
        // A block on one line may be prose about fences, so it counts only if there is no other.
        let inline = inline.filter(|_| blocks.is_empty());
        blocks.extend(inline.map(|it| Block { is_in_language: true, code: it.trim().into() }));
        blocks
    }

    fn is_own(&self, tag: &str) -> bool {
        self.tags.iter().any(|it| it.eq_ignore_ascii_case(tag))
    }

    /// The indentation and the tag, if the line ends with a fence that can open a block.
    fn opening<'l>(&self, line: &'l str) -> Option<(&'l str, &'l str)> {
        let (before, tag) = line.rsplit_once(FENCE)?;
        let (before, tag) = (before.trim_end_matches('`'), tag.trim());
        let is_tag = tag.chars().all(|c| c.is_alphanumeric() || "+#-".contains(c));
        if before.trim().is_empty() {
            return is_tag.then_some((before, tag));
        }
        let is_announced = !tag.is_empty() || before.trim_end().ends_with(':');
        (self.is_own(tag) || is_tag && is_announced && !before.contains(FENCE)).then_some(("", tag))
    }

    /// The next fence in code, outside its strings and comments.
    fn next_fence(&self, mut at: usize, may_be_prose: bool) -> Option<usize> {
        let (text, is_python) = (self.text, self.is_own("python"));
        let comment = if is_python || self.is_own("sh") { "#" } else { "//" };
        let mut quoted = Vec::new();
        while let Some(offset) = text[at..].find(['`', '"', '\'', '#', '/', '\\']) {
            at += offset;
            let rest = &text[at..];
            at += if rest.starts_with(FENCE) {
                return Some(at);
            } else if rest.starts_with(comment) {
                let line = self.line(at);
                if let Some(fence) = self.fence_in_comment(at, line, comment, may_be_prose) {
                    return Some(fence);
                }
                line.len()
            } else if rest.starts_with("\"\"\"") || rest.starts_with("'''") {
                let inside = string(&rest[3..], &rest[..3]).filter(|it| !self.spans_blocks(it));
                match inside {
                    _ if follows_prose(&text[..at]) => 3,
                    Some(inside) if quoted.len() < MAX_STRINGS => {
                        quoted.extend(inside.find(FENCE).map(|it| at + 3 + it));
                        inside.len() + 6
                    }
                    // A string was never closed, so the fences that seemed quoted are real.
                    _ if !quoted.is_empty() => return Some(quoted[0]),
                    _ => 3,
                }
            } else if rest.starts_with(['"', '\'']) {
                string(&rest[1..], &rest[..1]).map_or(1, |it| it.len() + 2)
            } else if rest.starts_with("/*") && !is_python {
                rest.find("*/").map_or_else(|| self.line(at).len(), |it| it + 2)
            } else {
                1 + usize::from(rest.starts_with("\\\"") || rest.starts_with("\\'"))
            };
        }
        None
    }

    /// One that directly follows a last comment, or that ends a Markdown heading.
    fn fence_in_comment(
        &self,
        at: usize,
        line: &str,
        comment: &str,
        may_be_prose: bool,
    ) -> Option<usize> {
        let (before, tag) = line.split_once(FENCE)?;
        let is_closed = || {
            let next = self.text[at + line.len()..].split_once(FENCE);
            next.is_some_and(|it| !it.0.rsplit('\n').next().unwrap_or_default().contains(comment))
        };
        let is_fence = match tag.trim() {
            "" => !before.ends_with([' ', '#', '/']),
            tag => may_be_prose && self.is_own(tag) && is_closed(),
        };
        is_fence.then_some(at + before.len())
    }

    /// Whether what seems a string is the end of one block and the start of another.
    fn spans_blocks(&self, inside: &str) -> bool {
        let tags = || inside.lines().filter_map(|it| self.opening(it)).map(|it| it.1);
        tags().next() == Some("") && tags().next_back().is_some_and(|it| self.is_own(it))
    }

    /// Without the indentation of the fence at its end.
    fn code(&self, start: usize, end: usize) -> &str {
        let line = self.line_start(end).max(start);
        &self.text[start..if self.text[line..end].trim().is_empty() { line } else { end }]
    }

    fn line(&self, at: usize) -> &str {
        self.text[at..].split_inclusive('\n').next().unwrap_or_default()
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |it| it + 1)
    }

    fn after_fence(&self, at: usize) -> usize {
        self.text.len() - self.text[at..].trim_start_matches('`').len()
    }
}

/// What comes before the closing `quotes`. Only triple ones reach past a line's end.
fn string<'a>(text: &'a str, quotes: &str) -> Option<&'a str> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while !bytes.get(at..)?.starts_with(quotes.as_bytes()) {
        match bytes.get(at)? {
            b'\n' if quotes.len() == 1 => return None,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    Some(&text[..at])
}

fn follows_prose(before: &str) -> bool {
    // A sentence starts with a capital, and has none of the marks that come before a value.
    let line = before.bytes().rev().take(200).take_while(|it| *it != b'\n');
    let is_sentence = line.clone().last().is_some_and(|it| it.is_ascii_uppercase());
    if is_sentence && !line.clone().any(|it| b"=([{".contains(&it)) {
        return true;
    }
    let Some(before) = before.strip_suffix([' ', '`']) else { return false };
    let word = before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    !word.is_empty() && !KEYWORDS.split(' ').any(|it| it == word)
}
