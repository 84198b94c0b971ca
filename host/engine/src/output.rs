//! Answers that must fit a JSON Schema. The host checks them, whatever the CLI says.

use bridge_base::failure::{Kind, Result, invalid};
use bridge_base::text;
use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Some CLIs take the schema as an argument.
const LONGEST_SCHEMA: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputSchema(Value);

impl OutputSchema {
    pub fn parse(given: &str) -> Result<Self> {
        if given.len() > LONGEST_SCHEMA {
            return Err(invalid(format!("`output_schema` is longer than {LONGEST_SCHEMA} bytes; shorten it.")));
        }
        let not_json =
            |cause| invalid(format!("`output_schema` is not JSON ({cause}); give a JSON Schema in a string."));
        let schema = Self(serde_json::from_str(given).map_err(not_json)?);
        schema.validator().map(|_| schema)
    }

    fn validator(&self) -> Result<Validator> {
        jsonschema::options().should_validate_formats(true).build(&self.0).map_err(|cause| {
            let cause = text::one_line(&cause.to_string(), 300);
            invalid(format!(
                "`output_schema` cannot be used ({cause}); it must be valid and hold all that it refers to."
            ))
        })
    }

    pub fn text(&self) -> String {
        self.0.to_string()
    }

    /// Every CLI is told in words, since most have no setting for it.
    pub fn added_to(&self, prompt: &str) -> String {
        format!(
            "Your final answer must be one JSON value that fits this JSON Schema, with no other text:\n{}\n\n{prompt}",
            self.0
        )
    }

    pub fn check(&self, answer: &str) -> Result<()> {
        let bad = |why: String| Kind::BadOutput.because(format!("{why}. The raw answer is in `answer`."));
        let value = value_in(answer).map_err(|cause| bad(format!("The answer is not JSON: {cause}")))?;
        let validator = self.validator()?;
        let problem = |it: jsonschema::ValidationError<'_>| {
            format!(
                "{} at `{}`",
                text::one_line(&it.to_string(), 200),
                text::one_line(it.instance_path().as_str(), 100)
            )
        };
        match &Vec::from_iter(validator.iter_errors(&value).take(3).map(problem))[..] {
            [] => Ok(()),
            problems => Err(bad(format!("The answer does not fit `output_schema`: {}", problems.join("; ")))),
        }
    }
}

/// The whole answer, or else its only code block: models add one even when they are told not to.
pub fn value_in(answer: &str) -> serde_json::Result<Value> {
    serde_json::from_str(answer).or_else(|whole| {
        let lines = Vec::from_iter(answer.lines());
        match &Vec::from_iter(lines.split(|line| line.trim_start().starts_with("```")).take(4))[..] {
            [_, block, _] => serde_json::from_str(&block.join("\n")),
            _ => Err(whole),
        }
    })
}
