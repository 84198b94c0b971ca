//! A tool's parameters: one list gives both its schema and the check of a call.

use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_manifest::parameter::{Parameter, Type};
use serde_json::{Map, Value, json};
use std::str::FromStr;

#[derive(Clone, Default)]
pub struct Parameters {
    list: Vec<(String, Parameter)>,
    required: Vec<String>,
}

pub fn string(description: &str) -> Parameter {
    Parameter { description: description.into(), ..Parameter::default() }
}

pub fn one_of<T: ToString>(description: &str, values: impl IntoIterator<Item = T>) -> Parameter {
    Parameter { values: values.into_iter().map(|value| value.to_string()).collect(), ..string(description) }
}

pub fn boolean(description: &str, default: bool) -> Parameter {
    Parameter { kind: Type::Boolean, default: Some(default.into()), ..string(description) }
}

pub fn integer(description: &str, minimum: Option<i64>, default: Option<i64>) -> Parameter {
    Parameter {
        kind: Type::Integer,
        minimum: minimum.map(Into::into),
        default: default.map(Into::into),
        ..string(description)
    }
}

pub fn strings(description: &str) -> Parameter {
    Parameter { kind: Type::Array, ..string(description) }
}

impl Parameters {
    pub fn optional(mut self, name: &str, parameter: Parameter) -> Self {
        self.list.push((name.into(), parameter));
        self
    }

    pub fn required(mut self, name: &str, parameter: Parameter) -> Self {
        self.required.push(name.into());
        self.optional(name, parameter)
    }

    pub fn get(&self, name: &str) -> Option<&Parameter> {
        self.list.iter().find(|(known, _)| known == name).map(|(_, parameter)| parameter)
    }

    pub fn schema(&self) -> Map<String, Value> {
        let properties: Map<_, _> =
            self.list.iter().map(|(name, parameter)| (name.clone(), parameter.schema())).collect();
        fields(
            json!({"type": "object", "properties": properties, "required": self.required, "additionalProperties": false}),
        )
    }

    /// A null counts as left out, as clients send it so.
    pub fn check(&self, given: &Map<String, Value>) -> Result<Arguments> {
        let mut checked = Arguments::default();
        for (name, value) in given {
            let parameter = self.get(name).ok_or_else(|| {
                let known = text::listed(self.list.iter().map(|(name, _)| name));
                invalid(format!("There is no argument `{}`; the arguments are: {known}.", text::one_line(name, 60)))
            })?;
            if !value.is_null() {
                // JSON Schema counts 5.0 as a whole number.
                let whole = value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() < 1e15);
                let value = whole.map_or_else(|| value.clone(), |whole| (whole as i64).into());
                parameter.check(&value).map_err(|problem| invalid(format!("`{name}` {problem}.")))?;
                checked.given.insert(name.clone(), value);
            }
        }
        for name in &self.required {
            if checked.given.get(name).is_none_or(|value| value.as_str().is_some_and(|text| text.trim().is_empty())) {
                return Err(invalid(format!("`{name}` is required and cannot be blank.")));
            }
        }
        checked.defaults =
            self.list.iter().filter_map(|(name, it)| Some((name.clone(), it.default.clone()?))).collect();
        Ok(checked)
    }
}

/// A call's arguments, each of its declared type.
#[derive(Clone, Default)]
pub struct Arguments {
    pub given: Map<String, Value>,
    defaults: Map<String, Value>,
}

impl Arguments {
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.given.get(name).or(self.defaults.get(name))
    }

    /// An empty string counts as left out.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.value(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn required(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn id<T: FromStr<Err = bridge_base::BadId>>(&self, name: &str) -> Result<T> {
        Ok(self.required(name).parse()?)
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.value(name)?.as_i64()
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.value(name)?.as_u64()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.value(name) == Some(&Value::Bool(true))
    }
}

/// The fields of a JSON object.
pub fn fields(object: impl serde::Serialize) -> Map<String, Value> {
    if let Ok(Value::Object(fields)) = serde_json::to_value(object) { fields } else { Map::new() }
}

/// An object with the fields of both.
pub fn with(mut base: Map<String, Value>, more: impl serde::Serialize) -> Value {
    base.extend(fields(more));
    base.into()
}
