//! Which of a folder's files belong to a context.

use godel_events::Error;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub struct Patterns {
    include: Gitignore,
    exclude: Gitignore,
}

impl Patterns {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self, Error> {
        Ok(Self { include: compile("include", include)?, exclude: compile("exclude", exclude)? })
    }

    /// Names are relative to the context's folder.
    pub fn enters(&self, folder: &str) -> bool {
        !self.excludes(folder, true)
    }

    pub fn takes(&self, file: &str) -> bool {
        file.match_indices('/').all(|(slash, _)| self.enters(&file[..slash]))
            && !self.excludes(file, false)
            && (self.include.num_ignores() == 0 || self.include.matched_path_or_any_parents(file, false).is_ignore())
            && !self.include.matched_path_or_any_parents(file, false).is_whitelist()
    }

    fn excludes(&self, name: &str, is_folder: bool) -> bool {
        name.rsplit('/').next() == Some(".git") || self.exclude.matched(name, is_folder).is_ignore()
    }
}

fn compile(field: &str, patterns: &[String]) -> Result<Gitignore, Error> {
    let invalid = |cause| Error::invalid(field, format_args!("{cause}; write patterns as in .gitignore"));
    let mut builder = GitignoreBuilder::new(".");
    for pattern in patterns {
        // Shells complete paths with `./`, which in .gitignore would match nothing.
        let pattern = pattern.strip_prefix("./").map_or_else(|| pattern.clone(), |rest| format!("/{rest}"));
        builder.add_line(None, &pattern).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}
