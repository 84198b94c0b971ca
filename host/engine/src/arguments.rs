//! A tool's input schema, and the check of a call against it.
//!
//! The schema is derived from the struct that the tool's handler takes, and the doc comments of the fields are the
//! descriptions. It is kept flat, because some clients understand nothing else.

use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_manifest::parameter::Parameter;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// The keywords that a property may have.
const KEYWORDS: [&str; 7] = ["type", "description", "items", "additionalProperties", "enum", "minimum", "default"];

#[derive(Default)]
pub struct Schema {
    pub properties: Map<String, Value>,
    pub required: Vec<String>,
}

impl Schema {
    pub fn of<T: JsonSchema>() -> Self {
        Self::default().and::<T>()
    }

    /// Adds the fields of `T` after the present properties.
    pub fn and<T: JsonSchema>(mut self) -> Self {
        let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
        let derived = settings.into_generator().into_root_schema_for::<T>().to_value();
        let properties = fields(&derived["properties"]);
        self.properties.extend(properties.iter().map(|(name, property)| (name.clone(), flatten(property))));
        // The list is absent if nothing is required.
        self.required.extend(Vec::<String>::deserialize(&derived["required"]).unwrap_or_default());
        self
    }

    /// Lists the values that a property allows. An empty list leaves the property open.
    pub fn with_values<'a>(mut self, name: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        let values = Vec::from_iter(values);
        if !values.is_empty() {
            self.properties[name]["enum"] = values.into();
        }
        self
    }

    /// Adds a sentence to a property's description.
    pub fn with_note(mut self, name: &str, note: &str) -> Self {
        let description = &mut self.properties[name]["description"];
        *description = format!("{} {note}", description.as_str().unwrap_or_default()).into();
        self
    }

    pub fn parameter(&self, name: &str) -> Option<Parameter> {
        self.properties.get(name).map(Parameter::from_schema)
    }

    pub fn to_json(&self) -> Map<String, Value> {
        let Self { properties, required } = self;
        fields(json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}))
    }

    /// Checks a call, and returns its arguments without the nulls: clients send a null for what they leave out.
    pub fn check(&self, given: &Map<String, Value>) -> Result<Map<String, Value>> {
        let mut checked = Map::new();
        for (name, value) in given {
            let parameter = self.parameter(name).ok_or_else(|| {
                let known = text::listed(self.properties.keys());
                invalid(format!("There is no argument `{}`; the arguments are: {known}.", text::one_line(name, 60)))
            })?;
            if !value.is_null() {
                // JSON Schema counts 5.0 as a whole number.
                let whole = value.as_f64().filter(|it| value.is_f64() && it.fract() == 0.0 && it.abs() < 1e15);
                let value = whole.map_or_else(|| value.clone(), |whole| (whole as i64).into());
                parameter.check(&value).map_err(|problem| invalid(format!("`{name}` {problem}.")))?;
                checked.insert(name.clone(), value);
            }
        }
        for name in &self.required {
            if checked.get(name).is_none_or(|value| value.as_str().is_some_and(|text| text.trim().is_empty())) {
                return Err(invalid(format!("`{name}` is required and cannot be blank.")));
            }
        }
        Ok(checked)
    }

    /// Checks a call and deserializes it.
    pub fn parse<T: DeserializeOwned>(&self, given: &Map<String, Value>) -> Result<T> {
        deserialize(&self.check(given)?)
    }
}

/// Makes a derived property flat. schemars lets an `Option` be null, but here it is only not required.
fn flatten(property: &Value) -> Value {
    let mut flat = fields(property);
    flat.retain(|keyword, _| KEYWORDS.contains(&keyword.as_str()));
    if let Some(types) = property["type"].as_array() {
        flat["type"] = json!(types.iter().find(|name| *name != "null"));
    }
    if let Some(Value::Array(values)) = flat.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    flat.into()
}

/// Deserializes checked arguments. An empty string counts as left out.
pub(crate) fn deserialize<T: DeserializeOwned>(checked: &Map<String, Value>) -> Result<T> {
    let present = checked.iter().filter(|(_, value)| *value != "").map(|(name, value)| (name.as_str(), value));
    T::deserialize(MapDeserializer::new(present))
        .map_err(|error| invalid(format!("Cannot read the arguments: {error}.")))
}

/// The fields of a value that serializes as a JSON object.
pub fn fields(object: impl Serialize) -> Map<String, Value> {
    if let Ok(Value::Object(fields)) = serde_json::to_value(object) { fields } else { Map::new() }
}
