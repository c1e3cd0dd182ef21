//! The text of a recording, with whitespace reserved wherever it may grow.

use serde::Serialize;

use crate::vector::VectorFile;

const VECTOR_END: &str = "\n      ]\n    }";
const FILE_END: &str = "\n  ]\n}\n";
const STEP_END: &str = "\n        }";
const CAPTURE_START: &str = ",\n          \"capture\": {";
const CAPTURE_END: &str = "\n          }\n        }";
/// An upper bound on the bytes of one capture besides its pointer.
const CAPTURE_OVERHEAD: usize = 40;
/// A shorter file is cheap to rewrite, and so gets no reserved whitespace.
const SMALL_FILE_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) struct Layout {
    vectors: Vec<VectorText>,
}

#[derive(Debug, Default)]
struct VectorText {
    /// The head, up to the bracket that opens the steps, and then each step.
    slots: Vec<Slot>,
    /// The whitespace after the last slot, for further steps.
    free_bytes: usize,
}

#[derive(Debug, Default)]
struct Slot {
    offset: usize,
    text: String,
    /// The length of `text` and its trailing whitespace.
    capacity: usize,
    /// The capacity that every possible capture fits in.
    max_length: usize,
    has_captures: bool,
}

/// Text that replaces the file's bytes from `offset` on. The file is valid JSON before and after.
#[derive(Debug)]
pub(super) struct Patch {
    pub offset: usize,
    pub text: String,
}

impl Layout {
    pub(super) fn count_vectors(&self) -> usize {
        self.vectors.len()
    }

    pub(super) fn count_steps(&self) -> usize {
        self.vectors
            .iter()
            .map(|vector| vector.slots.len() - 1)
            .sum()
    }

    /// Adds a vector with no steps.
    pub(super) fn add_vector(&mut self, head: &impl Serialize) -> serde_json::Result<Patch> {
        let index = self.vectors.len();
        let offset = match self.vectors.last() {
            Some(last) => last.get_free_offset() + last.free_bytes + VECTOR_END.len(),
            None => render_file_start().len(),
        };
        let text = render_head(head, index)?;
        self.vectors.push(VectorText {
            slots: vec![Slot {
                offset,
                capacity: text.len(),
                text,
                ..Slot::default()
            }],
            free_bytes: 0,
        });
        Ok(self.reflow(index, 0))
    }

    pub(super) fn set_head(
        &mut self,
        index: usize,
        head: &impl Serialize,
    ) -> serde_json::Result<Patch> {
        let slot = &mut self.vectors[index].slots[0];
        slot.text = pad(&render_head(head, index)?, slot.text.len());
        Ok(self.patch_slot(index, 0, 0))
    }

    /// `pointers` are those that the step may later capture.
    pub(super) fn add_step(
        &mut self,
        index: usize,
        step: &impl Serialize,
        pointers: &[String],
    ) -> serde_json::Result<Patch> {
        let is_last = index + 1 == self.vectors.len();
        let is_small = self.is_small();
        let vector = &mut self.vectors[index];
        let text = render_item(step, vector.slots.len() - 1, 8)?;
        let reserved = match pointers {
            [] => 0,
            _ => pointers.iter().fold(CAPTURE_OVERHEAD, |sum, pointer| {
                sum + pointer.len() + CAPTURE_OVERHEAD
            }),
        };
        let (offset, max_length) = (vector.get_free_offset(), text.len() + reserved);
        let capacity = if is_small { text.len() } else { max_length };
        vector.slots.push(Slot {
            offset,
            text,
            capacity,
            max_length,
            has_captures: false,
        });
        let slot_index = vector.slots.len() - 1;
        if let Some(free_bytes) = vector.free_bytes.checked_sub(capacity) {
            vector.free_bytes = free_bytes;
            return Ok(self.patch_slot(index, slot_index, 0));
        }
        // Doubling makes the cost of moving the later vectors amortized linear.
        if !is_last && !is_small {
            for vector in &mut self.vectors[index..] {
                let used_bytes = vector.slots.iter().map(|slot| slot.capacity).sum();
                vector.free_bytes = vector.free_bytes.max(used_bytes);
            }
        }
        Ok(self.reflow(index, slot_index))
    }

    pub(super) fn add_capture(
        &mut self,
        index: usize,
        step_index: usize,
        name: &str,
        pointer: &str,
    ) -> serde_json::Result<Patch> {
        let slot = &mut self.vectors[index].slots[step_index + 1];
        let (old_end, separator) = match std::mem::replace(&mut slot.has_captures, true) {
            true => (CAPTURE_END, ","),
            false => (STEP_END, CAPTURE_START),
        };
        let kept_bytes = slot.text.len() - old_end.len();
        let (name, pointer) = (
            serde_json::to_string(name)?,
            serde_json::to_string(pointer)?,
        );
        slot.text.truncate(kept_bytes);
        slot.text += &format!("{separator}\n            {name}: {pointer}{CAPTURE_END}");
        Ok(self.patch_slot(index, step_index + 1, kept_bytes))
    }

    /// The whole file, with the reserved whitespace or without it.
    pub(super) fn render(&self, is_padded: bool) -> String {
        render_file_start() + &self.render_from(0, 0, is_padded)
    }

    fn is_small(&self) -> bool {
        (self.vectors.last()).is_none_or(|last| last.get_free_offset() < SMALL_FILE_BYTES)
    }

    /// The patch for a slot whose text has changed after its first `kept_bytes`.
    fn patch_slot(&mut self, index: usize, slot_index: usize, kept_bytes: usize) -> Patch {
        let is_small = self.is_small();
        let slot = &mut self.vectors[index].slots[slot_index];
        let length = slot.text.len();
        if length > slot.capacity {
            slot.capacity = if is_small {
                length
            } else if length <= slot.max_length {
                slot.max_length
            } else {
                2 * length
            };
            return self.reflow(index, slot_index);
        }
        Patch {
            offset: slot.offset + kept_bytes,
            text: slot.text[kept_bytes..].to_owned(),
        }
    }

    /// Recomputes the offsets after a slot, and returns the file from that slot on.
    fn reflow(&mut self, index: usize, slot_index: usize) -> Patch {
        let start = self.vectors[index].slots[slot_index].offset;
        let (mut offset, mut first_slot) = (start, slot_index);
        for vector in &mut self.vectors[index..] {
            for slot in &mut vector.slots[std::mem::take(&mut first_slot)..] {
                slot.offset = offset;
                offset += slot.capacity;
            }
            offset += vector.free_bytes + VECTOR_END.len();
        }
        Patch {
            offset: start,
            text: self.render_from(index, slot_index, true),
        }
    }

    fn render_from(&self, index: usize, mut first_slot: usize, is_padded: bool) -> String {
        let mut text = String::new();
        for vector in &self.vectors[index..] {
            for slot in &vector.slots[std::mem::take(&mut first_slot)..] {
                match is_padded {
                    true => text += &pad(&slot.text, slot.capacity),
                    false => text += slot.text.trim_end(),
                }
            }
            if is_padded {
                text += &" ".repeat(vector.free_bytes);
            }
            text += VECTOR_END;
        }
        text + FILE_END
    }
}

impl VectorText {
    fn get_free_offset(&self) -> usize {
        (self.slots.last()).map_or(0, |slot| slot.offset + slot.capacity)
    }
}

fn render_file_start() -> String {
    format!(
        "{{\n  \"format\": {},\n  \"vectors\": [",
        VectorFile::FORMAT
    )
}

fn render_head(head: &impl Serialize, index: usize) -> serde_json::Result<String> {
    let text = render_item(head, index, 4)?;
    Ok(text.trim_end_matches([']', '}', ' ', '\n']).to_owned())
}

/// The item at `index` of an array, with the comma that precedes it.
fn render_item(
    item: &impl Serialize,
    index: usize,
    indentation: usize,
) -> serde_json::Result<String> {
    let separator = if index == 0 { "" } else { "," };
    let margin = format!("\n{:indentation$}", "");
    let text = serde_json::to_string_pretty(item)?.replace('\n', &margin);
    Ok([separator, &margin, &text].concat())
}

fn pad(text: &str, byte_count: usize) -> String {
    text.to_owned() + &" ".repeat(byte_count.saturating_sub(text.len()))
}
