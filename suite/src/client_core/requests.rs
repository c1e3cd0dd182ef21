//! Builds the client's requests: ids, `_meta` and handshake messages.

use serde_json::{Map, Value, json};

use super::ClientCore;
use crate::protocol::{Revision, jsonrpc, meta};

/// Offset of generated request ids, so that they never collide with the small ids in vectors.
const REQUEST_ID_OFFSET: u64 = 1000;

impl ClientCore {
    /// Adds `jsonrpc`, `id` and the era's `_meta` to `request` where missing. A `null` value for
    /// `_meta`, or for one of its keys, omits it.
    pub fn complete_request(&mut self, request: Value) -> Value {
        let Value::Object(mut request) = request else {
            return request;
        };
        self.request_count += 1;
        let envelope = [
            ("jsonrpc", "2.0".into()),
            ("id", Value::from(REQUEST_ID_OFFSET + self.request_count)),
        ];
        for (index, (key, default_value)) in envelope.into_iter().enumerate() {
            if let Some(provided) = request.shift_insert(index, key.to_owned(), default_value) {
                request[key] = provided;
            }
        }
        let standard = self.build_standard_meta();
        if !standard.is_empty() {
            request.entry("params").or_insert_with(|| Map::new().into());
        }
        if let Some(params) = request.get_mut("params").and_then(Value::as_object_mut) {
            complete_meta(params, standard);
        }
        request.into()
    }

    /// Returns the `_meta` that every request of this client carries.
    pub fn build_standard_meta(&self) -> Map<String, Value> {
        match self.revision.is_stateless() {
            true => meta::build_request_meta(self.revision, self.capabilities().clone()),
            false => Map::new(),
        }
    }

    /// Returns the params of an `initialize` request that proposes `revision`.
    pub fn build_initialize_params(&self, revision: Revision) -> Value {
        json!({
            "protocolVersion": revision,
            "capabilities": self.capabilities(),
            "clientInfo": meta::implementation_info(),
        })
    }

    /// Returns the notification that completes the handshake.
    pub fn build_initialized_notification() -> Value {
        jsonrpc::build_notification("notifications/initialized", Value::Null)
    }
}

fn complete_meta(params: &mut Map<String, Value>, mut merged: Map<String, Value>) {
    match params.shift_remove("_meta") {
        None => {}
        Some(Value::Null) => return,
        Some(Value::Object(provided)) => merged.extend(provided),
        Some(malformed) => return drop(params.insert("_meta".to_owned(), malformed)),
    }
    merged.retain(|_, value| !value.is_null());
    if !merged.is_empty() {
        params.insert("_meta".to_owned(), merged.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete_stateless_meta(provided: Value) -> Option<Value> {
        let request = json!({"method": "tools/list", "params": {"_meta": provided}});
        let completed = ClientCore::new(Revision::Jul2026).complete_request(request);
        completed["params"].get("_meta").cloned()
    }

    #[test]
    fn ids_increase_and_provided_id_is_kept() {
        let mut core = ClientCore::new(Revision::Nov2025);
        assert_eq!(
            core.complete_request(json!({"method": "ping"})).to_string(),
            r#"{"jsonrpc":"2.0","id":1001,"method":"ping"}"#
        );
        assert_eq!(core.complete_request(json!({"method": "ping"}))["id"], 1002);
        assert_eq!(
            core.complete_request(json!({"method": "ping", "id": "a"}))["id"],
            "a"
        );
    }

    #[test]
    fn null_omits_meta_or_one_key_and_malformed_meta_is_kept() {
        assert_eq!(complete_stateless_meta(Value::Null), None);
        assert_eq!(complete_stateless_meta(json!(7)), Some(json!(7)));
        let merged = complete_stateless_meta(json!({meta::CLIENT_INFO: null})).unwrap();
        assert_eq!(merged.get(meta::CLIENT_INFO), None);
        assert_eq!(merged[meta::PROTOCOL_VERSION], "2026-07-28");
    }

    #[test]
    fn capability_override_applies_until_cleared() {
        let mut core = ClientCore::new(Revision::Jul2026);
        let default_meta = core.build_standard_meta();
        core.replace_capability_override(Some(json!({})));
        assert_eq!(
            core.build_standard_meta()[meta::CLIENT_CAPABILITIES],
            json!({})
        );
        assert_eq!(
            core.build_initialize_params(Revision::Nov2025)["capabilities"],
            json!({})
        );
        core.clear_overrides();
        assert_eq!(core.build_standard_meta(), default_meta);
    }
}
