//! What all values that people type have in common: how they are refused, and how they travel.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de::{self, Visitor};

/// Why some text is not a value, and what would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid(String);

impl Invalid {
    pub(crate) fn new(text: &str, problem: &str) -> Self {
        const SHOWN_CHARS: usize = 64;
        let shown: String = text.chars().take(SHOWN_CHARS).collect();
        let cut = if shown.len() < text.len() { "…" } else { "" };
        Self(format!("`{}{cut}` {problem}", shown.escape_debug()))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// Parses a value from a string, or from a number that was written without quotes.
pub(crate) struct TextVisitor<T>(pub &'static str, pub PhantomData<T>);

impl<T: FromStr<Err = Invalid>> Visitor<'_> for TextVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Makes a newtype travel as its text in JSON and TOML, and as its content in checkpoints.
macro_rules! travels_as_text {
    ($name:ident, $json_types:tt, $expected:literal) => {
        $crate::text::travels_as_text!($name, $json_types, $expected, |value, to| to.collect_str(value));
    };
    ($name:ident, $json_types:tt, $expected:literal, |$value:ident, $to:ident| $write:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, $to: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                if $to.is_human_readable() { $write } else { self.0.serialize($to) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    from.deserialize_any($crate::text::TextVisitor($expected, std::marker::PhantomData))
                } else {
                    serde::Deserialize::deserialize(from).map(Self)
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": $json_types, "description": $expected })
            }
        }
    };
}

/// Declares an enum of plain words, with one spelling for JSON, flags and display.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let plain = |word: &str| word.trim().to_lowercase().replace('_', "-");
                let found = Self::ALL.iter().find(|word| plain(word.as_str()) == plain(text));
                let problem = || format!("is not one of {}", [$($word),+].join(", "));
                found.copied().ok_or_else(|| $crate::Invalid::new(text, &problem()))
            }
        }
    };
}

pub(crate) use {travels_as_text, words};
