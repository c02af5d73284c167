//! Finds the code and the ending in a model's reply.

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub blocks: Vec<String>,
    pub ending: Option<Ending>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// `FINAL(text)`
    Text(String),
    /// `FINAL_VAR(name)`
    Variable(String),
}

const LANGUAGES: [&str; 4] = ["repl", "python", "python3", "py"];
const THOUGHTS: [(&str, &str); 2] = [("<think>", "</think>"), ("<thinking>", "</thinking>")];
const EMPHASIS: [char; 3] = ['*', '_', '`'];

/// The first ending counts. What a reply left unclosed, because it was cut off, does not.
pub fn parse(text: &str) -> Reply {
    let text = text.replace("\r\n", "\n");
    let mut reply = Reply::default();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (line, after) = first_line(rest);
        rest = if let Some(fence) = Fence::opened_by(line) {
            let Some((code, after)) = fence.read(after) else { break };
            if fence.is_python && !code.trim().is_empty() {
                reply.blocks.push(code);
            }
            after
        } else if let Some((_, close)) = THOUGHTS.iter().find(|(open, _)| has_tag(line, open)) {
            rest.split_once(close).map_or("", |(_, after)| after)
        } else if let Some((_, close)) = THOUGHTS.iter().find(|(_, close)| has_tag(line, close)) {
            // Some chat templates open the thought themselves, so all that came before was one.
            reply = Reply::default();
            rest.split_once(close).map_or("", |(_, after)| after)
        } else if reply.ending.is_none()
            && let Some((ending, after)) = ending(rest)
        {
            reply.ending = Some(ending);
            after
        } else {
            after
        };
    }
    reply
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// A tag in the middle of a sentence is only being talked about.
fn has_tag(line: &str, tag: &str) -> bool {
    line.trim().starts_with(tag) || (line.trim().ends_with(tag) && !line.trim_start().starts_with("FINAL"))
}

struct Fence<'a> {
    marks: &'a str,
    indent: usize,
    is_python: bool,
}

impl<'a> Fence<'a> {
    fn opened_by(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches([' ', '\t']);
        let is_python = |info: &str| LANGUAGES.iter().any(|language| info.eq_ignore_ascii_case(language));
        let Some(mark) = ["```", "~~~"].into_iter().find(|mark| text.starts_with(mark)) else {
            // "Let me look: ```repl"
            let (before, info) = text.split_once("```")?;
            let opens = is_python(info.trim()) && before.trim_end().ends_with([':', '.']);
            return opens.then_some(Self { marks: "```", indent: 0, is_python: true });
        };
        let info = text.trim_start_matches(&mark[..1]);
        let is_python = info.split_whitespace().next().is_some_and(is_python);
        let fence = Self { marks: &text[..text.len() - info.len()], indent: line.len() - text.len(), is_python };
        (!info.contains('`')).then_some(fence)
    }

    /// The code, and what follows it.
    fn read<'t>(&self, mut rest: &'t str) -> Option<(String, &'t str)> {
        let mut lines = Vec::new();
        while !rest.is_empty() {
            let line;
            (line, rest) = first_line(rest);
            if self.is_closed_by(line) {
                return Some((dedent(&lines), rest));
            }
            lines.push(line);
        }
        // "print(x)```" closes the block if nothing else does.
        let last = lines.iter().position(|line| line.trim_end().ends_with(self.marks))?;
        lines[last] = lines[last].trim_end().strip_suffix(self.marks)?;
        lines[last + 1..].iter().all(|line| line.trim().is_empty()).then(|| (dedent(&lines[..=last]), ""))
    }

    /// A fence that is indented further is part of the code, such as a prompt in a string.
    fn is_closed_by(&self, line: &str) -> bool {
        let is_bare = line.trim().trim_start_matches(&self.marks[..1]).is_empty();
        is_bare && line.trim().starts_with(self.marks) && indent(line) < self.indent + 4
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}

/// By as much as the first line is indented.
fn dedent(lines: &[&str]) -> String {
    let margin = lines.iter().find(|line| !line.trim().is_empty()).map_or(0, |line| indent(line));
    lines.iter().map(|line| &line[indent(line).min(margin)..]).collect::<Vec<_>>().join("\n")
}

/// The ending that `text` starts with, and what follows it.
fn ending(text: &str) -> Option<(Ending, &str)> {
    let text = text.trim_start_matches([' ', '\t', '#']).trim_start_matches(EMPHASIS);
    let (is_variable, text) = match text.strip_prefix("FINAL_VAR").or(text.strip_prefix("FINAL\\_VAR")) {
        Some(text) => (true, text),
        None => (false, text.strip_prefix("FINAL")?),
    };
    let text = text.trim_start_matches(EMPHASIS).strip_prefix('(')?;
    let close = closing_parenthesis(text)?;
    let (inside, after) = (text[..close].trim(), first_line(&text[close..]).1);
    let ending = if is_variable {
        Ending::Variable(inside.trim_matches(['"', '\'', '`', '*', ' ']).to_owned())
    } else {
        Ending::Text(unquote(inside).to_owned())
    };
    Some((ending, after))
}

/// Answers hold lone parentheses too, as in "1) this", so one that ends a line is preferred.
fn closing_parenthesis(text: &str) -> Option<usize> {
    let is_filler = |text: &str| text.chars().all(|c| c.is_whitespace() || c == '.' || EMPHASIS.contains(&c));
    let (mut depth, mut balanced) = (1_i64, None);
    for (at, parenthesis) in text.match_indices(['(', ')']) {
        depth += if parenthesis == "(" { 1 } else { -1 };
        if parenthesis == ")" && depth <= 0 {
            if is_filler(first_line(&text[at + 1..]).0) {
                return Some(at);
            }
            balanced = balanced.or(Some(at));
        }
    }
    balanced
}

fn unquote(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    ["\"\"\"", "\"", "'"].into_iter().find_map(inside).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_found_in_order() {
        let cases: [(&str, &[&str]); 12] = [
            ("a\n```repl\nx\n```\nb\n```Python\ny\n```\n```py\nz\n```", &["x", "y", "z"]),
            ("```repl\r\nx\r\ny\r\n```\r\n", &["x\ny"]),
            ("````python\ns = '''\n```\n'''\n````", &["s = '''\n```\n'''"]),
            ("1. Look:\n   ```repl\n   if x:\n       y\n   ```", &["if x:\n    y"]),
            ("```repl\nif x:\n    s = '''\n    ```\n    '''\n```", &["if x:\n    s = '''\n    ```\n    '''"]),
            ("```repl\nx\n```\n```repl\ncut(", &["x"]),
            ("```json\n{}\n```\n```\nx\n```\n~~~py\ny\n~~~", &["y"]),
            ("````markdown\n```repl\nx\n```\n````", &[]),
            ("Let me look: ```repl\nx```\n", &["x"]),
            ("```repl``` is the tag.\n```repl\nx\n```", &["x"]),
            ("<think>\n```repl\nx\n```\n</think>```repl\ny\n```", &["y"]),
            ("```repl\nx\n```\nhm</think>\n```repl\ns = '</think>'\n<think>\n```", &["s = '</think>'\n<think>"]),
        ];
        for (text, blocks) in cases {
            assert_eq!(parse(text).blocks, blocks, "{text}");
        }
    }

    #[test]
    fn endings_are_found_in_prose() {
        let texts = [
            ("So:\nFINAL(42)\nI hope (really) that helps.", "42"),
            ("FINAL(f(a, (b)) and g(c))", "f(a, (b)) and g(c)"),
            ("FINAL(\r\n(1, 2)\r\n(3, 4)\r\n)", "(1, 2)\n(3, 4)"),
            ("**FINAL(snake_case_)**.", "snake_case_"),
            ("  `FINAL(\"Paris\")`", "Paris"),
            ("FINAL(\"a\" or \"b\")", "\"a\" or \"b\""),
            ("FINAL(1) this 2) that)", "1) this 2) that"),
            ("FINAL(yes) is my answer", "yes"),
            ("FINAL(Use:\n```python\nf(x)\n```\n)", "Use:\n```python\nf(x)\n```"),
            ("<think>FINAL(1)</think>FINAL(2)\nFINAL(3)", "2"),
        ];
        for (text, answer) in texts {
            assert_eq!(parse(text), Reply { blocks: vec![], ending: Some(Ending::Text(answer.into())) }, "{text}");
        }
        for text in
            ["FINAL_VAR(out)", "FINAL_VAR( 'out' )", "**FINAL_VAR(\"out\")**", "```repl\nx\n```\nFINAL_VAR(out)"]
        {
            assert_eq!(parse(text).ending, Some(Ending::Variable("out".into())), "{text}");
        }
    }

    #[test]
    fn some_things_only_look_like_endings() {
        let texts = [
            "I will call FINAL(x) later.",
            "```repl\nFINAL(x)\n```",
            "```\nFINAL(x)\n```",
            "<think>\nFINAL(x)\n",
            "FINAL(x)\n</think>\nNot yet.",
            "FINAL((1, 2)\n(3, 4)",
            "FINALLY(x)",
        ];
        for text in texts {
            assert_eq!(parse(text).ending, None, "{text}");
        }
    }
}
