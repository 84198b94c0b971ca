//! Reading a request and building an invocation.

use serde_json::{Value, json};

use crate::bindings::{Piece, Word};
use crate::{Failure, FailureKind, Invocation, Json, Request, is_uuid};

impl Request {
    /// The value of one of the manifest's options; null if it has neither a value nor a default.
    pub fn option(&self, name: &str) -> Value {
        field(&self.options, name)
    }

    /// Whether an option has a value.
    pub fn has(&self, name: &str) -> bool {
        !self.option(name).is_null()
    }

    /// Whether a boolean option is true.
    pub fn flag(&self, name: &str) -> bool {
        self.option(name) == true
    }

    /// The value of one of the manifest's settings; null if it has neither a value nor a default.
    pub fn setting(&self, name: &str) -> Value {
        field(&self.config, name)
    }

    /// The names, without values, of the manifest's passed variables that are set and not empty for this run.
    pub fn variables(&self) -> Vec<String> {
        field(&self.extra, "variables").items().iter().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    /// Whether one of the manifest's passed variables is set and not empty for this run.
    pub fn has_variable(&self, name: &str) -> bool {
        self.variables().iter().any(|variable| variable == name)
    }

    /// Whether a passed variable is exactly `true`. If the host does not tell, any variable that is set counts.
    pub fn variable_is_true(&self, name: &str) -> bool {
        match field(&self.extra, "true-variables") {
            Value::Array(names) => names.iter().any(|variable| variable == name),
            _ => self.has_variable(name),
        }
    }

    /// One object for each attached image, with its `type`, such as `image/png`. If the manifest says `inline`, each has
    /// its `data` in base64 too.
    pub fn images(&self) -> Vec<Value> {
        field(&self.extra, "images").items().to_vec()
    }

    /// The prompt and the inline images as the content blocks of ACP.
    pub fn content_blocks(&self) -> Value {
        let images = self.images().into_iter();
        let images = images.map(|image| json!({"type": "image", "mimeType": image["type"], "data": image["data"]}));
        [json!({"type": "text", "text": self.prompt_as_text()})].into_iter().chain(images).collect()
    }

    /// The JSON Schema that the answer must fit, or null. The host has put it in the prompt, and checks the answer.
    pub fn output_schema(&self) -> Value {
        field(&self.extra, "output-schema")
    }

    /// Whether there is a schema that a provider's strict mode takes: it describes an object, every object in it is closed
    /// and requires all of its properties, and it uses only the keywords that all such providers know.
    pub fn has_strict_schema(&self) -> bool {
        let schema = self.output_schema();
        schema["type"] == "object" && is_strict(&schema)
    }

    /// The id of the session to resume, if there is one.
    pub fn resumed(&self) -> Option<&str> {
        self.session.as_deref().filter(|_| self.resume)
    }

    /// The prompt, with the standing instructions and an empty line before it if there are any.
    pub fn full_prompt(&self) -> String {
        match self.instructions.as_deref() {
            None | Some("") => self.prompt.clone(),
            Some(instructions) => format!("{instructions}\n\n{}", self.prompt),
        }
    }

    /// As [`full_prompt`](Self::full_prompt), for a CLI that runs a prompt as its own command if
    /// it starts with `/` or `$`. A line of plain text is put before such a prompt.
    pub fn prompt_as_text(&self) -> String {
        let prompt = self.full_prompt();
        // JavaScript trims a byte order mark too.
        let start = prompt.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if start.starts_with(['/', '$']) { format!("The request:\n{prompt}") } else { prompt }
    }

    /// Refuses to resume an id that is not a UUID, for a CLI that would take it for a title or
    /// an index and pick some other session.
    pub fn require_uuid(&self) -> Result<(), Failure> {
        if self.resumed().is_some_and(|id| !is_uuid(id)) {
            let message = "This CLI's session ids are UUIDs, and this one is not.";
            return Err(Failure::new(FailureKind::SessionNotFound, message));
        }
        Ok(())
    }
}

fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_closed = || {
        let is_required = |name: &String| schema["required"].items().iter().any(|it| it == name);
        schema["additionalProperties"] == false
            && schema["properties"].as_object().is_some_and(|properties| properties.keys().all(is_required))
    };
    let is = |kind: &str| schema["type"] == kind || schema["type"].items().iter().any(|it| it == kind);
    let is_known = |(keyword, value): (&String, &Value)| match keyword.as_str() {
        "properties" => value.as_object().is_some_and(|properties| properties.values().all(is_strict)),
        "items" => is_strict(value),
        "anyOf" => value.items().iter().all(is_strict),
        other => {
            ["$schema", "additionalProperties", "description", "enum", "required", "title", "type"].contains(&other)
        }
    };
    (keywords.contains_key("type") || keywords.contains_key("anyOf"))
        && (!is("object") || is_closed())
        && (!is("array") || keywords.contains_key("items"))
        && keywords.iter().all(is_known)
}

pub(crate) fn field(fields: &[(String, String)], name: &str) -> Value {
    let found = fields.iter().find(|(key, _)| key == name);
    found.and_then(|(_, text)| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Default for Invocation {
    fn default() -> Self {
        Self::new()
    }
}

/// Templates are written as in the manifest: `{model}` is a slot that the host fills, and `{{`
/// and `}}` are literal braces.
impl Invocation {
    /// No arguments, no variables and an empty stdin.
    pub fn new() -> Self {
        Self {
            arguments: Vec::new(),
            env: Vec::new(),
            prompt: None,
            stdin: String::new(),
            keep_stdin_open: false,
            extra: Vec::new(),
        }
    }

    /// Adds an argument from a template, such as `--resume={session}`.
    #[must_use]
    pub fn arg(mut self, template: &str) -> Self {
        self.arguments.push(parse_template(template));
        self
    }

    /// Adds an argument for each template.
    #[must_use]
    pub fn args<'a>(self, templates: impl IntoIterator<Item = &'a str>) -> Self {
        templates.into_iter().fold(self, Self::arg)
    }

    /// As [`args`](Self::args), if `condition` holds.
    #[must_use]
    pub fn args_if<'a>(self, condition: bool, templates: impl IntoIterator<Item = &'a str>) -> Self {
        self.args(templates.into_iter().filter(|_| condition))
    }

    /// Adds the templates once for each of the request's images. Each `{image}` stands for the next one's file.
    #[must_use]
    pub fn args_per_image<const N: usize>(self, request: &Request, templates: [&str; N]) -> Self {
        self.args(request.images().iter().flat_map(|_| templates))
    }

    /// Adds an argument in which braces mean nothing.
    #[must_use]
    pub fn literal(mut self, text: impl Into<String>) -> Self {
        self.arguments.push(vec![Piece::Text(text.into())]);
        self
    }

    /// Whether any argument holds the slot with this name.
    pub fn has_slot(&self, name: &str) -> bool {
        self.arguments.iter().flatten().any(|piece| matches!(piece, Piece::Slot(slot) if slot == name))
    }

    /// Sets a variable from a template. The manifest's `env.set` must name it.
    #[must_use]
    pub fn env(mut self, name: &str, template: &str) -> Self {
        self.env.push((name.to_owned(), parse_template(template)));
        self
    }

    /// Sets what the `{prompt}` and `{prompt-file}` slots hold.
    #[must_use]
    pub fn prompt(mut self, text: impl Into<String>) -> Self {
        self.prompt = Some(text.into());
        self
    }

    /// As [`prompt`](Self::prompt), and the name of the `{prompt-file}` ends in `.json`.
    #[must_use]
    pub fn json_prompt(mut self, prompt: &Value) -> Self {
        self.extra.push(("prompt-is-json".into(), "true".into()));
        self.prompt(prompt.to_string())
    }

    /// Sets what is written to the CLI's stdin as it starts.
    #[must_use]
    pub fn stdin(mut self, text: impl Into<String>) -> Self {
        self.stdin = text.into();
        self
    }

    /// Leaves stdin open until [`Turn::close_stdin`](crate::Turn::close_stdin).
    #[must_use]
    pub fn keep_stdin_open(mut self) -> Self {
        self.keep_stdin_open = true;
        self
    }
}

/// A brace that opens no slot stays text. The host then refuses the word by name, which tells
/// the author more than a trap would.
fn parse_template(template: &str) -> Word {
    let mut word = Word::new();
    let mut rest = template;
    while let Some(next) = rest.chars().next() {
        let doubled = rest.starts_with("{{") || rest.starts_with("}}");
        let slot = rest.strip_prefix('{').and_then(|open| open.split_once('}'));
        if let Some((name, after)) = slot.filter(|_| !doubled) {
            word.push(Piece::Slot(name.to_owned()));
            rest = after;
            continue;
        }
        match word.last_mut() {
            Some(Piece::Text(text)) => text.push(next),
            _ => word.push(Piece::Text(next.into())),
        }
        rest = &rest[if doubled { 2 } else { next.len_utf8() }..];
    }
    word
}
