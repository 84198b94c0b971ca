//! A Markdown file with flat YAML front matter. It is written atomically.

use bridge_base::failure::{AtPath, Kind, Result};
use bridge_base::{files, text};
use std::io::{self, Write};
use std::path::Path;

const FORMAT: u32 = 1;
/// The limit for reading a page, which is more than the largest answer.
pub const MOST_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    fields: Vec<(String, String)>,
    pub body: String,
}

impl Page {
    pub fn new(body: impl Into<String>) -> Self {
        Self { fields: Vec::new(), body: body.into() }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.fields.retain(|(known, _)| known != key);
        self.fields.push((key.into(), value.to_string()));
        self
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    /// ia-bridge-mcp's files have no `format`.
    pub fn is_ours(&self) -> bool {
        self.get("format").is_some()
    }

    pub fn parse(text: &str) -> Self {
        let mut lines = text.split_inclusive('\n');
        let mut page = Self::default();
        if lines.next().is_some_and(|first| first.trim_end() == "---") {
            while let Some(line) = lines.next() {
                if line.trim_end() == "---" {
                    let body: String = lines.collect();
                    page.body = body.trim_start_matches(['\r', '\n']).into();
                    return page;
                }
                if let Some((key, value)) = line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
                    page = page.with(key, serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()));
                }
            }
        }
        Self::new(text)
    }

    /// None if there is no such file. A link is not followed.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = match files::private().read(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.and_then(|file| files::read_at_most(file, MOST_BYTES)).storing(path)?,
        };
        let page = Self::parse(&text::decode(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into()));
        match page.get("format") {
            Some(other) if other != FORMAT.to_string() => Err(Kind::InvalidInput.because(format!(
                "{} has format {other} and this bridge-host reads {FORMAT}; upgrade bridge-host.",
                path.display()
            ))),
            _ => Ok(Some(page)),
        }
    }

    fn render(&self) -> String {
        let fields = self.fields.iter().filter(|(key, _)| key != "format");
        let lines: String = fields.map(|(key, value)| format!("{key}: {}\n", scalar(value))).collect();
        format!("---\n{lines}format: {FORMAT}\n---\n\n{}\n", self.body.trim_end())
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::replace(path, self.render().as_bytes()).storing(path)
    }

    /// Fails with `AlreadyExists` rather than replace a file.
    pub fn write_new(&self, path: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(self.render().as_bytes())?;
        file.persist_noclobber(path).map(drop).map_err(|error| error.error)
    }
}

/// A JSON string is a YAML one too.
fn scalar(value: &str) -> String {
    let plain = value.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '/')
        && value.chars().all(|c| c.is_ascii_alphanumeric() || " ./_+-:".contains(c))
        && !value.ends_with([' ', ':'])
        && !value.contains(": ");
    if plain { value.into() } else { serde_json::Value::from(value).to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_and_body_come_back_as_written() {
        let mut random = fastrand::Rng::with_seed(3);
        let pieces = ["---", "\n", ":", " ", "\"", "#", "a", "é", "1", "/", "\r\n", "format: 9"];
        let mut text = || (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        for _ in 0..2000 {
            let (value, body) = (text(), format!("x{}x", text()));
            let read = Page::parse(&Page::new(&body).with("branch", &value).render());
            assert_eq!((read.get("branch"), read.get("format")), (Some(value.as_str()), Some("1")));
            assert_eq!(read.body, body + "\n");
        }
    }
}
