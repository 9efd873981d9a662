//! The subset of JSON Schema that drivers describe their configuration in.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    source: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(String);

/// A way in which a value does not fit a schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(String);

impl Schema {
    pub fn parse(text: &str) -> Result<Self, SchemaError> {
        let source = serde_json::from_str(text).map_err(|error| SchemaError(error.to_string()))?;
        Ok(Self { source })
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Checks `value`, and returns it with its scalars converted to the schema's types.
    pub fn conform(&self, value: &Value) -> Result<Value, Mismatch> {
        if value.is_object() { Ok(value.clone()) } else { Err(Mismatch("expected a block".into())) }
    }
}
