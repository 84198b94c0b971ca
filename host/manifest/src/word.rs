//! An argument with slots in it, such as `--resume={session}`.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Slot(String),
}

/// Neighbouring texts are joined, so that equal words compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Word(Vec<Piece>);

impl Word {
    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Slot(name) = piece { Some(name.as_str()) } else { None })
    }

    pub fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (_, Piece::Text(text)) if text.is_empty() => {}
            (Some(Piece::Text(last)), Piece::Text(text)) => last.push_str(&text),
            (_, piece) => self.0.push(piece),
        }
    }
}

impl FromIterator<Piece> for Word {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut word = Self::default();
        pieces.into_iter().for_each(|piece| word.push(piece));
        word
    }
}

impl TryFrom<String> for Word {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let mut word = Self::default();
        let mut rest = template.as_str();
        while let Some(at) = rest.find(['{', '}']) {
            let (text, brace) = rest.split_at(at);
            word.push(Piece::Text(text.into()));
            if brace.starts_with("{{") || brace.starts_with("}}") {
                word.push(Piece::Text(brace[..1].into()));
                rest = &brace[2..];
            } else {
                let slot = brace.strip_prefix('{').and_then(|inner| inner.split_once('}'));
                let (name, after) =
                    slot.ok_or_else(|| format!("`{template}` has a lone brace; double a literal one"))?;
                word.push(Piece::Slot(name.into()));
                rest = after;
            }
        }
        word.push(Piece::Text(rest.into()));
        Ok(word)
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(&text.replace('{', "{{").replace('}', "}}")),
            Piece::Slot(name) => write!(f, "{{{name}}}"),
        })
    }
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        word.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_template_that_parses_prints_back_to_itself() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..5000 {
            let template: String =
                (0..random.usize(..8)).map(|_| ['{', '}', 'a', 'é', '='][random.usize(..5)]).collect();
            if let Ok(word) = Word::try_from(template.clone()) {
                assert_eq!(word.to_string(), template);
                parsed += 1;
            }
        }
        assert!(parsed > 1000);
    }
}
