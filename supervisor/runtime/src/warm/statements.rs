//! Reads from Python source what it imports, and where it sets environment variables.

use std::collections::HashMap;

use crate::tokens::Token::{Line, Mark, Text, Word};
use crate::tokens::{Token, tokens};

/// No installed module has a longer name, so the rest is left off.
const MAX_PARTS: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum Statement<'a> {
    /// A dotted name, some start of which may be a module.
    Use {
        parts: Vec<&'a str>,
        how: UseKind,
        /// Whether it may happen later than its place in the file suggests.
        indented: bool,
    },
    /// Each is `None` unless it is written out as a string.
    SetVariable { name: Option<&'a str>, value: Option<&'a str>, only_if_unset: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UseKind {
    Import,
    RelativeImport,
    /// Through the name that an import has bound, as in `np.random`.
    Attribute,
}

pub fn statements(source: &str) -> Vec<Statement<'_>> {
    let tokens = tokens(source);
    let mut reader = Reader::default();
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        rest = reader.step(rest);
    }
    reader.found
}

type Tokens<'t, 'a> = &'t [Token<'a>];

#[derive(Default)]
struct Reader<'a> {
    found: Vec<Statement<'a>>,
    bound: HashMap<&'a str, Vec<&'a str>>,
    indented: bool,
}

impl<'a> Reader<'a> {
    /// Takes at least one token, and gives the rest.
    fn step<'t>(&mut self, tokens: Tokens<'t, 'a>) -> Tokens<'t, 'a> {
        match tokens {
            [Line { indented }, ..] => self.indented = *indented,
            [Word("def" | "lambda"), ..] => self.indented = true,
            [Word("import"), rest @ ..] => return self.names(&[], UseKind::Import, rest),
            [Word("from"), rest @ ..] => {
                let dots = rest.iter().take_while(|token| **token == Mark('.')).count();
                let how = [UseKind::Import, UseKind::RelativeImport][dots.min(1)];
                if let (package, [Word("import"), rest @ ..]) = dotted(&rest[dots..]) {
                    self.note(package.clone(), how);
                    return self.names(&package, how, rest);
                }
            }
            [Word("import_module" | "__import__"), Mark('('), Text(name), ..] => {
                self.note(name.split('.').collect(), UseKind::Import);
            }
            [Word("environ" | "environb"), rest @ ..] => self.found.extend(variable(rest)),
            [Word("putenv" | "unsetenv" | "load_dotenv"), Mark('('), ..] => {
                self.found.push(UNKNOWN)
            }
            [Word(name), Mark('.'), rest @ ..] => {
                if let Some(module) = self.bound.get(name) {
                    self.note([&module[..], &dotted(rest).0].concat(), UseKind::Attribute);
                }
            }
            _ => {}
        }
        &tokens[1..]
    }

    /// Reads the list after `import`.
    fn names<'t>(
        &mut self,
        package: &[&'a str],
        how: UseKind,
        list: Tokens<'t, 'a>,
    ) -> Tokens<'t, 'a> {
        let mut rest = list.strip_prefix(&[Mark('(')]).unwrap_or(list);
        loop {
            let name;
            (name, rest) = dotted(rest);
            let Some(&first) = name.first() else {
                return rest;
            };
            let whole = [package, &name].concat();
            match rest {
                [Word("as"), Word(alias), after @ ..] => {
                    self.bound.insert(alias, whole.clone());
                    rest = after;
                }
                _ => _ = self.bound.insert(first, [package, &[first]].concat()),
            }
            self.note(whole, how);
            match rest {
                [Mark(','), after @ ..] => rest = after,
                _ => return rest,
            }
        }
    }

    fn note(&mut self, parts: Vec<&'a str>, how: UseKind) {
        let indented = self.indented;
        self.found.push(Statement::Use { parts, how, indented });
    }
}

fn dotted<'t, 'a>(mut rest: Tokens<'t, 'a>) -> (Vec<&'a str>, Tokens<'t, 'a>) {
    let mut parts = Vec::new();
    while let [Word(part), after @ ..] = rest
        && *part != "import"
        && parts.len() < MAX_PARTS
    {
        parts.push(*part);
        match after {
            [Mark('.'), after @ ..] => rest = after,
            _ => return (parts, after),
        }
    }
    (parts, rest)
}

const UNKNOWN: Statement<'static> =
    Statement::SetVariable { name: None, value: None, only_if_unset: false };

/// What follows `environ`. Whatever is not plainly a reading counts as a change.
fn variable<'a>(rest: Tokens<'_, 'a>) -> Option<Statement<'a>> {
    let (name, value, only_if_unset) = match rest {
        [Mark('.'), Word("get" | "copy" | "items" | "keys"), ..] => return None,
        [Mark('.'), Word("setdefault"), Mark('('), Text(name), Mark(','), ..] => {
            (*name, None, true)
        }
        [Mark('['), Text(name), Mark(']'), after @ ..] => match after {
            [Mark('='), Mark('='), ..] => return None,
            [Mark('='), Text(value)] | [Mark('='), Text(value), Line { .. } | Mark(';'), ..] => {
                (*name, Some(*value), false)
            }
            // The second is an assignment like `+=`, and the third may end a `del`.
            [Mark('='), ..] | [Mark('+'), Mark('='), ..] | [Line { .. }, ..] => {
                (*name, None, false)
            }
            _ => return None,
        },
        _ => return Some(UNKNOWN),
    };
    let name = Some(name);
    Some(Statement::SetVariable { name, value, only_if_unset })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(source: &str) -> String {
        let word = |statement| match statement {
            Statement::Use { parts, how, indented } => {
                let sign = ["", ".", "~"][how as usize];
                format!("{}{sign}{}", if indented { ">" } else { "" }, parts.join("."))
            }
            Statement::SetVariable { name, value, .. } => {
                format!("{}={}", name.unwrap_or("?"), value.unwrap_or("?"))
            }
        };
        statements(source).into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_form_of_import_is_found() {
        for (source, expected) in [
            ("\u{feff}import a, b.c as d\r\nimport e; import f", "a b.c e f"),
            ("from a.b import (\n    c as d,  # e\n    f,\n)\n", "a.b a.b.c a.b.f"),
            ("from a \\\r\n  import *\nfrom . import b\nfrom ..c import d", "a . .b .c .c.d"),
            ("def f():\n\timport a\nif x: import b", ">a b"),
            ("import a.b as c, d.e\nc.f.g(d.h)", "a.b d.e ~a.b.f.g ~d.h"),
            ("importlib.import_module('a.b')", "a.b"),
            ("# import a\n'''\nimport b\n'''\nx = \"\\\"import c\"\nyield from d", ""),
        ] {
            assert_eq!(read(source), expected, "{source}");
        }
    }

    #[test]
    fn changing_the_environment_is_told_from_reading_it() {
        for (source, expected) in [
            ("os.environ['A'] = '1'\n", "A=1"),
            ("os.environ['A'] = '1' + x", "A=?"),
            ("del os.environ['A']\n", "A=?"),
            ("os.environ.update(A='1'); os.putenv(a, b); os.environ[a] = b", "?=? ?=? ?=?"),
            ("f(os.environ['A'], os.environ.get('B'), os.environ['C'] == '1')", ""),
        ] {
            assert_eq!(read(source), expected, "{source}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn no_text_causes_a_panic(source in r#"(import |from | as |environ|[aé."'\\\n\r(),=#\[\] ]){0,40}"#) {
            prop_assert!(statements(&source).len() <= source.len());
        }
    }
}
