//! Makes a whole program of what a model has written.

use serde::Deserialize;

use crate::problem::Problem;

/// It takes the place of the imports that LiveCodeBench and verl put first.
const PRELUDE: &str = "from grade_prelude import *; from sys import stdin, stdout, stderr, \
    getrecursionlimit, setrecursionlimit; setrecursionlimit(50000)\n";

/// What a sample's text is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The rest of a prompt, a whole program, or a response with either in a fence.
    #[default]
    Completion,
    /// A whole program, or a response with one in a fence.
    Solution,
    /// A response, which holds no code unless it has a fence.
    Response,
    /// A source file.
    File,
}

/// `None` for a response without code. `tags` are those of a fence for the sample's language.
pub fn program(text: &str, form: Form, problem: &Problem, tags: &[&str]) -> Option<String> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let code = match form {
        Form::File => text.to_owned(),
        Form::Response => fenced(text, tags)?,
        _ => fenced(text, tags).unwrap_or_else(|| before_closing_fence(text).to_owned()),
    };
    if !tags.contains(&"python") {
        return Some(code);
    }
    Some(match &problem.prompt {
        _ if problem.has_prelude => with_header(PRELUDE, &code),
        Some((prompt, entry)) if form != Form::Solution || is_body(&code) => {
            let defines = |text: &str| definition(text, entry);
            match (defines(prompt), defines(&code).filter(|_| !is_body(&code))) {
                (Some(start), Some(_)) => with_header(&prompt[..start], &code),
                (None, _) if !is_body(&code) => with_header(&format!("{prompt}\n"), &code),
                _ => format!("{prompt}{code}"),
            }
        }
        _ => code,
    })
}

fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n')
        .map(move |line| (line.as_ptr() as usize - text.as_ptr() as usize, line))
}

fn is_body(code: &str) -> bool {
    let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    code.lines().find(is_code).is_some_and(|line| line.starts_with([' ', '\t']))
}

/// Where the last definition of a function at the top level starts.
fn definition(code: &str, name: &str) -> Option<usize> {
    let defines = |line: &str| {
        let rest = line.strip_prefix("def ").and_then(|it| it.trim_start().strip_prefix(name));
        rest.is_some_and(|it| it.trim_start().starts_with('('))
    };
    lines(code).filter(|(_, line)| defines(line)).last().map(|(at, _)| at)
}

/// Puts `header` first, or after the `__future__` imports, which Python allows nowhere else.
fn with_header(header: &str, code: &str) -> String {
    let future = lines(code).filter(|(_, line)| line.starts_with("from __future__ import")).last();
    let (first, rest) = code.split_at(future.map_or(0, |(at, line)| at + line.len()));
    format!("{first}{header}{rest}")
}

/// Each line that is a fence, with its start, its indentation and its tag. One in a Python string
/// is none.
fn fences(text: &str) -> impl Iterator<Item = (usize, &str, usize, &str)> {
    let mut string: Option<&str> = None;
    lines(text).filter_map(move |(at, line)| {
        // A response may open its fence at the end of a sentence.
        let found =
            line.rsplit_once("```").filter(|_| string.is_none()).and_then(|(before, tag)| {
                let (tag, before) = (tag.trim(), before.trim_end_matches('`'));
                let is_tag = tag.chars().all(|c| c.is_alphanumeric() || "+#-".contains(c));
                let is_alone = before.trim().is_empty();
                let is_prose =
                    !tag.is_empty() && !before.contains(['#', '"', '`']) && !before.contains("//");
                (is_tag && (is_alone || is_prose)).then_some((
                    at,
                    line,
                    before.len() * usize::from(is_alone),
                    tag,
                ))
            });
        for quotes in ["\"\"\"", "'''"] {
            // Quotes that are never closed are a response's prose.
            let is_closed = || text[at + line.len()..].contains(quotes);
            match string {
                _ if line.matches(quotes).count() % 2 == 0 => {}
                None if is_closed() => string = Some(quotes),
                Some(open) if open == quotes => string = None,
                _ => {}
            }
        }
        found
    })
}

/// The last block in the language, or else the first block. One that is cut off runs to the end.
fn fenced(text: &str, tags: &[&str]) -> Option<String> {
    let (mut fences, mut blocks) = (fences(text).peekable(), Vec::new());
    while let Some((at, line, indent, tag)) = fences.next() {
        let end = fences.peek().map(|it| it.0);
        // Without a tag or an end, it closes a block that the prompt has opened.
        if tag.is_empty() && end.is_none() && !text[..at].trim().is_empty() {
            break;
        }
        fences.next_if(|it| it.3.is_empty());
        let block = &text[at + line.len()..end.unwrap_or(text.len())];
        // The closing fence may follow the last line of code directly.
        let block = if end.is_none() { block.split("```").next().unwrap_or(block) } else { block };
        blocks.push((tag.to_ascii_lowercase(), indent, block));
    }
    let own = blocks.iter().rfind(|it| tags.contains(&&*it.0));
    let (_, indent, block) = own.or(blocks.first())?;
    let margin = " ".repeat(*indent);
    Some(
        block
            .split_inclusive('\n')
            .map(|line| line.strip_prefix(&margin).unwrap_or(line))
            .collect(),
    )
}

fn before_closing_fence(text: &str) -> &str {
    fences(text).next().map_or(text, |(at, ..)| &text[..at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::{Compare, Shape};

    const PROMPT: &str = "import math\n\ndef f(x):\n    '''Doubles.'''\n";

    fn made(text: &str, form: Form, prompt: Option<&str>) -> Option<String> {
        let mut problem = Problem::new(Shape::Check, String::new(), 1, Compare::Tests, 1.0);
        problem.prompt = prompt.map(|it| (it.into(), "f".into()));
        program(text, form, &problem, &["python", "py"])
    }

    #[test]
    fn the_code_of_a_response_is_its_last_block_in_the_language() {
        for (response, code) in [
            (
                "```python\nfirst\n```\nBetter:\n```Python\nsecond\n```\n```\noutput\n```",
                "second\n",
            ),
            ("It's this:\n```\nfirst\n```\n```text\nsecond\n```", "first\n"),
            ("Here: ```python\ncut off\n", "cut off\n"),
            ("```python\nx = 1```\nDone.", "x = 1"),
            ("1. Step\n   ```py\n   if x:\n       y\n   ```\n", "if x:\n    y\n"),
            ("```python\r\nx\r\n```\r\n", "x\r\n"),
            ("```python\ns = '''\n```\n'''\n```", "s = '''\n```\n'''\n"),
        ] {
            assert_eq!(made(response, Form::Response, None).as_deref(), Some(code), "{response}");
        }
        assert_eq!(made("print(1)", Form::Response, None), None);
    }

    #[test]
    fn code_that_only_mentions_a_fence_is_left_whole() {
        for code in ["s = \"\"\"\n```python\nx\n```\n\"\"\"\n", "print('```')\n", "x # ```python\n"]
        {
            assert_eq!(made(code, Form::Completion, None).as_deref(), Some(code));
        }
    }

    #[test]
    fn a_completion_continues_its_prompt_and_a_definition_replaces_it() {
        let made = |text, form| made(text, form, Some(PROMPT)).unwrap();
        let continued = format!("{PROMPT}    return 2\n");
        assert_eq!(made("    return 2\n", Form::Completion), continued);
        assert_eq!(made("    return 2\n```\nThat is all.", Form::Completion), continued);
        let whole = "from __future__ import annotations\ndef f(x): 2\n";
        let joined = "from __future__ import annotations\nimport math\n\ndef f(x): 2\n";
        assert_eq!(made(whole, Form::Completion), joined);
        assert_eq!(made(whole, Form::Solution), whole);
    }
}
