//! A typed value that a manifest declares: an option of the tool, or a setting of the operator's.

use crate::Tier;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Boolean,
    #[default]
    String,
    Integer,
    Number,
    /// A list of strings.
    Array,
    /// An object whose values are strings. A manifest cannot declare one; only the host's own tools can.
    #[serde(skip_deserializing)]
    Object,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    #[serde(rename = "type")]
    pub kind: Type,
    #[serde(default)]
    pub description: String,
    pub default: Option<Value>,
    #[serde(default)]
    pub values: Vec<String>,
    pub minimum: Option<serde_json::Number>,
    #[serde(default)]
    pub selects: BTreeMap<String, Tier>,
    #[serde(default)]
    pub needs: BTreeMap<String, Tier>,
}

impl Parameter {
    /// Checks a value. The error says what the value must be.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let minimum = self.minimum.as_ref();
        let large_enough = value.as_f64() >= minimum.and_then(serde_json::Number::as_f64);
        let at_least = minimum.map(|minimum| format!(" of at least {minimum}")).unwrap_or_default();
        let (fits, expected) = match self.kind {
            Type::Boolean => (value.is_boolean(), "true or false".into()),
            Type::Integer => (value.is_i64() && large_enough, format!("a whole number{at_least}")),
            Type::Number => (value.is_number() && large_enough, format!("a number{at_least}")),
            Type::Array => {
                (value.as_array().is_some_and(|list| list.iter().all(Value::is_string)), "a list of strings".into())
            }
            Type::Object => {
                (value.as_object().is_some_and(|map| map.values().all(Value::is_string)), "an object of strings".into())
            }
            Type::String if self.values.is_empty() => (value.is_string(), "a string".into()),
            Type::String => {
                (self.values.iter().any(|allowed| value == allowed), format!("one of {}", self.values.join(", ")))
            }
        };
        if fits {
            Ok(())
        } else {
            Err(format!("must be {expected}, not {}", bridge_base::text::cut(&value.to_string(), 60)))
        }
    }

    /// Reads a value typed on a command line or in a variable. [`Self::check`] still applies.
    pub fn read(&self, text: &str) -> Value {
        (self.kind != Type::String).then(|| serde_json::from_str(text).ok()).flatten().unwrap_or_else(|| text.into())
    }

    /// The parameter as a property of a JSON Schema.
    pub fn schema(&self) -> Value {
        let mut schema = json!({"type": self.kind, "description": self.description});
        if self.kind == Type::Array {
            schema["items"] = json!({"type": "string"});
        }
        if !self.values.is_empty() {
            schema["enum"] = json!(self.values);
        }
        if let Some(minimum) = &self.minimum {
            schema["minimum"] = json!(minimum);
        }
        if let Some(default) = &self.default {
            schema["default"] = default.clone();
        }
        schema
    }

    /// Reads from a property of a JSON Schema what [`Self::check`] and [`Self::read`] need.
    pub fn from_schema(schema: &Value) -> Self {
        Self {
            // An object is the one type that is not deserialized.
            kind: Type::deserialize(&schema["type"]).unwrap_or(Type::Object),
            values: Vec::deserialize(&schema["enum"]).unwrap_or_default(),
            minimum: schema["minimum"].as_number().cloned(),
            ..Self::default()
        }
    }
}

/// A value as it stands in an argument, or as a key of `selects` and `needs`.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
