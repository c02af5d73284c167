//! Search over a context.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Keyword,
    Semantic,
    Hybrid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub start: u64,
    pub end: u64,
    pub score: f32,
    pub text: String,
    pub file: Option<String>,
    pub line: u64,
}
