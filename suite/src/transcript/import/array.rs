//! Streams the items of a JSON array, so that only one of them is in memory.

use std::fmt;
use std::io::Read;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

/// Calls `on_item` for each item of the array at `path`, a list of member names from the root.
pub(super) fn read_items<T: DeserializeOwned>(
    input: impl Read,
    path: &[&str],
    on_item: &mut dyn FnMut(T),
) -> serde_json::Result<()> {
    let mut reader = serde_json::Deserializer::from_reader(input);
    ArrayVisitor { path, on_item }.deserialize(&mut reader)?;
    reader.end()
}

struct ArrayVisitor<'a, T> {
    path: &'a [&'a str],
    on_item: &'a mut dyn FnMut(T),
}

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for ArrayVisitor<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        match self.path {
            [] => reader.deserialize_seq(self),
            _ => reader.deserialize_map(self),
        }
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for ArrayVisitor<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path {
            [] => f.write_str("an array"),
            [name, ..] => write!(f, "an object with the member `{name}`"),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            match self.path {
                [next, path @ ..] if *next == key => members.next_value_seed(ArrayVisitor {
                    path,
                    on_item: self.on_item,
                })?,
                _ => members.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.on_item)(item);
        }
        Ok(())
    }
}
