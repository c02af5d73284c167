//! Endings that a model is asked about before they are taken, since they are more often slips than answers.

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// For `FINAL(text)` outside code. `outputs` are those of the same reply, which the model has not seen.
pub(super) fn about_prose(text: &str, is_variable: bool, outputs: &[String]) -> Option<String> {
    let doubt = if is_variable {
        format!("`{text}` is also a variable, whose value FINAL_VAR({text}) would give")
    } else if text == "answer" || is_expression(text) {
        "outside a ```repl block, FINAL takes its words as they are and runs no code".into()
    } else if outputs.iter().any(|output| !output.trim().is_empty()) {
        "you wrote it before you had seen this output".into()
    } else {
        return about_value(text);
    };
    Some(format!("Your FINAL was not taken: {doubt}. Correct it, or repeat it alone if you mean it."))
}

pub(super) fn about_value(answer: &str) -> Option<String> {
    answer.trim().is_empty().then(|| "Your answer is empty. Give another, or the same again if you mean it.".into())
}

/// Such as `len(rows)`, `answer["content"]` or an f-string.
fn is_expression(text: &str) -> bool {
    let is_applied = text.split_once(['(', '[']).is_some_and(|(head, _)| head.split('.').all(is_name));
    (is_applied && text.ends_with([')', ']'])) || text.starts_with("f\"") || text.starts_with("f'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_and_guesses_are_doubted_and_plain_answers_are_not() {
        for text in ["len(r)", "answer[\"content\"]", "f\"{n} rows\"", "rows.count(1)", "answer", " "] {
            assert!(about_prose(text, false, &[]).is_some(), "{text}");
        }
        for text in ["42", "Paris (France)", "(1, 2)", "[3]", "location"] {
            assert_eq!(about_prose(text, false, &[String::new()]), None, "{text}");
        }
        assert!(about_prose("999", false, &["36".into()]).is_some());
    }
}
