//! Edits JSON values of any shape without panicking.

use serde_json::Value;

/// Each `pointer` is a JSON Pointer in which `*` matches every item or member. An edit does nothing
/// if the parent of its target is missing.
pub trait Edit {
    /// Replaces the value at `pointer`, or inserts it into its parent object.
    fn set(&mut self, pointer: &str, value: impl Into<Value>);
    fn remove(&mut self, pointer: &str);
    /// Calls `edit` on each value that `pointer` matches.
    fn edit_each(&mut self, pointer: &str, edit: impl FnMut(&mut Value));
    /// Appends `item` to the array at `pointer`.
    fn push(&mut self, pointer: &str, item: impl Into<Value>);
}

impl Edit for Value {
    fn set(&mut self, pointer: &str, value: impl Into<Value>) {
        let (value, (parent, key)) = (value.into(), split_pointer(pointer));
        self.edit_each(pointer, |old| *old = value.clone());
        self.edit_each(parent, |parent| {
            if let Some(members) = parent.as_object_mut().filter(|_| key != "*") {
                members.insert(key.clone(), value.clone());
            }
        });
    }

    fn remove(&mut self, pointer: &str) {
        let (parent, key) = split_pointer(pointer);
        self.edit_each(parent, |parent| match (parent, key.parse::<usize>()) {
            (Value::Object(members), _) => drop(members.shift_remove(&key)),
            (Value::Array(items), Ok(index)) if index < items.len() => drop(items.remove(index)),
            _ => {}
        });
    }

    fn edit_each(&mut self, pointer: &str, mut edit: impl FnMut(&mut Value)) {
        visit_matches(self, pointer, &mut edit);
    }

    fn push(&mut self, pointer: &str, item: impl Into<Value>) {
        let item = item.into();
        self.edit_each(pointer, |list| {
            if let Some(items) = list.as_array_mut() {
                items.push(item.clone());
            }
        });
    }
}

fn visit_matches(value: &mut Value, pointer: &str, edit: &mut dyn FnMut(&mut Value)) {
    let Some((prefix, suffix)) = pointer.split_once("/*") else {
        return value.pointer_mut(pointer).into_iter().for_each(edit);
    };
    match value.pointer_mut(prefix) {
        Some(Value::Array(items)) => items
            .iter_mut()
            .for_each(|item| visit_matches(item, suffix, edit)),
        Some(Value::Object(members)) => members
            .values_mut()
            .for_each(|member| visit_matches(member, suffix, edit)),
        _ => {}
    }
}

fn split_pointer(pointer: &str) -> (&str, String) {
    let (parent, token) = pointer.rsplit_once('/').unwrap_or(("", pointer));
    (parent, token.replace("~1", "/").replace("~0", "~"))
}
