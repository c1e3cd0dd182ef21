//! The fields that server vectors and client vectors share.

/// Declares a vector struct with the shared fields before its own. Serde's `flatten` is
/// incompatible with `deny_unknown_fields`, and its errors lose their line number.
macro_rules! with_common_fields {
    ($(#[$attribute:meta])* pub struct $name:ident { $($members:tt)* }) => {
        $(#[$attribute])*
        pub struct $name {
            pub name: String,
            #[serde(default, skip_serializing_if = "String::is_empty")]
            pub about: String,
            /// The checks that it provokes besides those that it expects, so that `--only` runs it.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub checks: Vec<String>,
            /// Dates or eras. Empty for all.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub revisions: Vec<Scope>,
            /// Empty for all.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub transports: Vec<Transport>,
            $($members)*
        }

        impl $name {
            pub fn applies(&self, revision: Revision, transport: Transport) -> bool {
                let (scopes, transports) = (&self.revisions, &self.transports);
                (scopes.is_empty() || scopes.iter().any(|scope| revision.has(scope.0)))
                    && (transports.is_empty() || transports.contains(&transport))
            }
        }
    };
}
pub(super) use with_common_fields;
