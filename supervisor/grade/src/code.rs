//! Makes a whole program of what a model has written.

use serde::Deserialize;

use crate::fences::Response;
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
        _ => {
            let entry = problem.prompt.as_ref().map(|it| &*it.1);
            code_of(&Response { text, tags }, form, entry)?
        }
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

/// The last block in the language, or else the first block, or else the text if it may be code.
fn code_of(response: &Response<'_>, form: Form, entry: Option<&str>) -> Option<String> {
    let may_be_code = form != Form::Response;
    let continued =
        response.continued_block().filter(|it| may_be_code || entry.is_some() && is_body(it.0));
    if let Some((code, after)) = continued {
        // What follows is an example or its output, unless it is another attempt.
        let is_attempt = |code: &str| entry.is_none_or(|it| definition(code, it).is_some());
        let mut later = response.blocks(after).into_iter();
        let attempt = later.rfind(|it| it.is_in_language && is_attempt(&it.code));
        return Some(attempt.map_or_else(|| code.into(), |it| it.code));
    }
    let start = if may_be_code { response.first_fence().unwrap_or(response.text.len()) } else { 0 };
    let blocks = response.blocks(start);
    let block = blocks.iter().rfind(|it| it.is_in_language).or(blocks.first());
    block.map(|it| &*it.code).or(may_be_code.then(|| &response.text[..start])).map(Into::into)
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
    fn prose_and_drafts_around_a_block_do_not_change_it() {
        let code = "def f():\n    \"\"\"Isn't # one.\"\"\"\n    return '```'";
        for (before, after) in [
            ("### Code: ```python\n", "\n```"),
            ("Here is `f`, \"fixed\": ```python\n", "\n```"),
            ("<answer>```python\n", "\n```</answer>\n```\n42\n```"),
            ("I will add a \"\"\" docstring.\n```python\n", "\n```"),
            ("Quotes: \"\"\"\n```python\n", "\n```"),
            ("```python\ndef f():\n    \"\"\"Doc\n```\nAgain:\n```python\n", "\n```"),
            ("<think>Wrap it in ```python\nand close.</think>\n```python\n", "\n```"),
            ("```python\n", "\n``` That is it.\nExample:\n```\n42\n```"),
            ("```python\n", "```\nExample:\n```\n42\n```"),
            ("```python\n", "\n```\nIt is in ```python ... ``` fences."),
            (" The code.\n```\n", "\n```\nOutput:\n```\n42\n```"),
        ] {
            for form in [Form::Response, Form::Completion] {
                let made = made(&format!("{before}{code}{after}"), form, None);
                assert_eq!(made.as_deref().map(str::trim_end), Some(code), "{before} {after}");
            }
        }
        assert_eq!(made("```python x = 1```", Form::Response, None).as_deref(), Some("x = 1"));
    }

    #[test]
    fn a_body_ends_at_the_fence_that_its_prompt_opened() {
        for rest in ["\n```\n\nOutput:\n```\n2\n```", "```\nUsage:\n```python\nprint(f(1))\n```"] {
            for form in [Form::Response, Form::Completion] {
                let made = made(&format!("    return 2{rest}"), form, Some(PROMPT)).unwrap();
                assert_eq!(made.trim_end(), format!("{PROMPT}    return 2"));
            }
        }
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
