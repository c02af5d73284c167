//! The phrases that the verbs for trees share.

use godel_events::{
    Money, Span, Token, Tokens,
    tree::{Approval, ContextSummary},
};
use godel_projections::{Bill, TreeView};

use crate::{
    cli::print::{dollars, harmless, rough_span},
    node::now,
};

/// One line, with the id, the time and the cost.
pub fn summary(tree: &TreeView) -> String {
    let Bill { calls, tokens, cache_hits, .. } = tree.bill;
    let hits = format!(", {} that saved {}", counted(cache_hits, "cache hit"), dollars(tree.cache_saved));
    let hits = if tree.cache { hits.as_str() } else { "" };
    let (calls, tokens) = (counted(calls, "call"), token_count(tokens));
    format!("{} {} after {}: {calls}{hits}, {tokens} tokens, cost {}", tree.id, state(tree), age(tree), cost(tree.bill))
}

/// What should make a reader doubt the answer or the bill.
pub fn caveats(tree: &TreeView) -> impl Iterator<Item = String> {
    let failures = tree.last_failure.as_ref().filter(|last| tree.message.as_ref() != Some(last)).map(|last| {
        format!("{} of its calls and children failed on the way, the last with: {}", tree.failures, harmless(last))
    });
    let (estimates, cost) = (counted(tree.estimates, "attempt"), dollars(tree.estimated_cost));
    failures
        .into_iter()
        .chain((tree.estimates > 0).then(|| format!("{cost} is the worst case of {estimates} whose usage is unknown")))
}

pub fn state(tree: &TreeView) -> String {
    let reason = tree.reason.filter(|reason| reason.as_str() != tree.state.as_str());
    reason.map_or(tree.state.to_string(), |reason| format!("{} ({reason})", tree.state))
}

pub fn age(tree: &TreeView) -> Span {
    rough_span(tree.ended_at.unwrap_or_else(now) - tree.created_at)
}

pub fn cost(bill: Bill) -> String {
    format!("{} (models {}, sandboxes {})", dollars(bill.cost), dollars(bill.model_cost), dollars(bill.sandbox_cost))
}

/// With four decimals, so that a figure that keeps changing keeps its width.
pub fn rough_dollars(amount: Money) -> String {
    let hundredths_of_cents = amount.nanos() / 100_000;
    format!("${}.{:04}", hundredths_of_cents / 10_000, hundredths_of_cents % 10_000)
}

pub fn token_count(Tokens { input, cache_read, cache_write, output }: Tokens) -> String {
    match [input, cache_read, cache_write, output].into_iter().fold(0, u64::saturating_add) {
        count @ ..10_000 => count.to_string(),
        count @ ..1_000_000 => format!("{}.{}k", count / 1000, count / 100 % 10),
        count => format!("{}.{}M", count / 1_000_000, count / 100_000 % 10),
    }
}

pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn approvals(pending: &[Approval]) -> String {
    let calls = counted(pending.iter().map(|approval| u64::from(approval.calls)).sum::<u64>(), "call");
    format!("{calls} that could cost up to {}", dollars(pending.iter().map(|approval| approval.cost).sum()))
}

pub fn skipped(ContextSummary { skipped, skipped_files, .. }: &ContextSummary) -> Option<String> {
    let unnamed = skipped.saturating_sub(skipped_files.len() as u64);
    let named = skipped_files.iter().map(|file| harmless(file));
    let files: Vec<_> = named.chain((unnamed > 0).then(|| format!("and {unnamed} more"))).collect();
    (*skipped > 0).then(|| format!("{}: {}", counted(*skipped, "file"), files.join("; ")))
}

/// Enough of a node's id to tell it from the others.
pub fn short(node: &Token) -> String {
    format!("{node:.8}")
}

/// The start of any text, safe to show.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let words: Vec<_> = text.split_whitespace().take(max_chars).collect();
    cut(&harmless(&words.join(" ")), max_chars)
}

pub fn cut(line: &str, max_chars: usize) -> String {
    if line.chars().nth(max_chars).is_none() {
        return line.into();
    }
    line.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_and_titles_are_short() {
        let tokens = [0, 9999, 12_345, 2_560_000].map(|input| token_count(Tokens { input, ..Tokens::default() }));
        assert_eq!(tokens, ["0", "9999", "12.3k", "2.5M"]);
        assert_eq!(rough_dollars("12.054399".parse().unwrap()), "$12.0543");
        assert_eq!([one_line(" é\n\tb ", 3), one_line("a\x1b[2J", 9)], ["é b", "a\\u{1b}[…"]);
    }
}
