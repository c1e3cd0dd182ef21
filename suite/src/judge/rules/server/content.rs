//! The formats inside messages: URIs, Base64, MIME types, icons and times.

use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

use super::parts::{self, Kind, Part};
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revision, Revisions, json};
use crate::tracking::{Outcome, TrackedMessage};

checks! {
    URIS = Check::server("content/uris", Must, "server/resources#custom-uri-schemes", "Gives resources, links and embedded resources URIs that are valid by RFC 3986.")
        .with_skip_reason("the server sent no resource URI");
    BASE64 = Check::server("content/base64", Must, "server/resources#security-considerations", "Encodes images, audio and blobs as Base64.")
        .with_skip_reason("the server sent no binary content");
    MIME_TYPES = Check::server("content/mime-types", Must, "server/prompts#image-content", "Gives content a well-formed MIME type, and leaves none out of a prompt.")
        .with_skip_reason("the server sent no MIME type");
    ICONS = Check::server("content/icons", Should, "basic/index#icons", "Gives icons an HTTP, HTTPS or Base64 data URI, and sizes such as 48x48.")
        .with_revisions(Revisions::ICONS).with_skip_reason("the server has no icons");
    LAST_MODIFIED = Check::server("content/last-modified", Should, "server/resources#annotations", "Writes lastModified as an ISO 8601 time.")
        .with_revisions(Revisions::since(Revision::Jun2025)).with_skip_reason("the server sent no lastModified");
    EMBEDDING = Check::server("content/embedding-declared", Should, "server/tools#embedded-resources", "Declares resources if its tools embed them.")
        .with_revisions(Revisions::since(Revision::Jun2025)).with_skip_reason("no tool returned an embedded resource");
}

/// Accepts every input that a common decoder accepts, except line breaks.
const BASE64_ENGINE: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Default)]
pub(super) struct ContentRule;

struct PartInspector<'a, 'b> {
    context: &'a mut Context<'b>,
    tracked: &'a TrackedMessage,
    part: &'a Part<'a>,
}

impl Rule for ContentRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.method.is_some() && tracked.message.is_fully_parsed() {
            inspect_message(context, tracked);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if let Some(reply) = outcome.reply() {
            inspect_message(context, reply);
        }
    }
}

fn inspect_message(context: &mut Context<'_>, tracked: &TrackedMessage) {
    parts::visit_parts(tracked, &mut |part| {
        PartInspector {
            context,
            tracked,
            part,
        }
        .run()
    });
}

impl<'a> PartInspector<'a, '_> {
    fn run(&mut self) {
        let Part {
            kind,
            method,
            value,
            ..
        } = *self.part;
        match (kind, json::member(value, "type").as_str()) {
            (Kind::Implementation, _) => {
                self.judge_uri("websiteUrl", true);
                return self.judge_icons();
            }
            (Kind::ListItem, _) if !method.starts_with("resources/") => return self.judge_icons(),
            (Kind::ListItem, _) | (Kind::Block, Some("resource_link")) => {
                self.judge_uri("uri", false);
                self.judge_mime_type(true);
                self.judge_icons();
            }
            (Kind::Block, Some("image" | "audio")) => {
                self.judge_base64("data");
                self.judge_mime_type(false);
            }
            (Kind::Block, _) => {}
            (Kind::Contents, _) => self.judge_contents(),
            (Kind::Body | Kind::Message | Kind::Task, _) => return,
        }
        self.judge_member(&LAST_MODIFIED, "annotations/lastModified", |time| {
            jiff::fmt::temporal::Pieces::parse(time)
                .is_err()
                .then_some(("is not an ISO 8601 time", false))
        });
    }

    fn judge_contents(&mut self) {
        self.judge_uri("uri", false);
        self.judge_base64("blob");
        self.judge_mime_type(true);
        let catalog = self.context.catalog;
        match self.part.method {
            // The prompts page requires `mimeType` here, but the schema does not.
            "prompts/get" if self.part.value.get("mimeType").is_none() => {
                let finding = self.build_finding(&MIME_TYPES, "mimeType", "is missing");
                self.context.report(finding.into_warning());
            }
            "tools/call" | "tasks/result" if catalog.capabilities.is_some() => {
                let message = "a tool embeds a resource, but the server does not declare resources";
                let undeclared = || Finding::new(&EMBEDDING, "undeclared", message);
                self.context.judge(
                    &EMBEDDING,
                    (!catalog.declares("/resources")).then(undeclared),
                );
            }
            _ => {}
        }
    }

    fn judge_uri(&mut self, member: &str, is_warning: bool) {
        self.judge_member(&URIS, member, |uri| {
            fluent_uri::Uri::parse(uri).err()?;
            // Non-ASCII letters make it an IRI, which clients can handle.
            Some((
                "is not a valid URI",
                is_warning || fluent_uri::Iri::parse(uri).is_ok(),
            ))
        });
    }

    fn judge_base64(&mut self, member: &str) {
        self.judge_member(&BASE64, member, |text| match BASE64_ENGINE.decode(text) {
            Ok(_) => (!text.len().is_multiple_of(4)).then_some(("lacks its Base64 padding", true)),
            Err(_) => {
                let is_wrapped = is_base64(&text.replace(['\r', '\n'], ""));
                Some(("is not Base64", is_wrapped))
            }
        });
    }

    fn judge_mime_type(&mut self, is_warning: bool) {
        self.judge_member(&MIME_TYPES, "mimeType", |text| {
            (!is_mime_type(text)).then_some(("is not a MIME type", is_warning))
        });
    }

    fn judge_icons(&mut self) {
        for (index, icon) in json::items(&self.part.value["icons"]).iter().enumerate() {
            let finding = find_icon_violation(icon).map(|(member, problem)| {
                self.build_finding(&ICONS, &format!("icons/{index}/{member}"), problem)
            });
            self.context.judge(&ICONS, finding);
        }
    }

    /// `find_problem` returns the problem with the text of `member`, and whether that is only a
    /// warning.
    fn judge_member(
        &mut self,
        check: &'static Check,
        member: &str,
        find_problem: impl Fn(&str) -> Option<(&'static str, bool)>,
    ) {
        let Some(text) = self.get_member(member).as_str() else {
            return;
        };
        let finding = find_problem(text).map(|(problem, is_warning)| {
            // Only a warning if the server echoed a value from the client's request.
            let is_echoed = parts::is_echo(self.context, self.tracked, text);
            self.build_finding(check, member, problem)
                .warn_if(is_warning || is_echoed)
        });
        self.context.judge(check, finding);
    }

    fn build_finding(&self, check: &'static Check, member: &str, problem: &str) -> Finding {
        let (pointer, value) = (
            format!("{}/{member}", self.part.pointer),
            self.get_member(member),
        );
        let source = self.describe_source();
        let cause = match value.as_str() {
            Some(uri) if member == "uri" && self.part.method.starts_with("resources/") => uri,
            _ => source,
        };
        let value_text = if value.is_null() {
            String::new()
        } else {
            json::format_truncated(value) + " "
        };
        let message = format!(
            "{}: {}: {value_text}{problem}",
            json::truncate_preview(source),
            json::format_path(&pointer)
        );
        Finding::new(check, cause, message).at_pointer(pointer)
    }

    /// The tool, prompt, resource or method that the part came from.
    fn describe_source(&self) -> &str {
        let call = self
            .tracked
            .call()
            .filter(|_| self.tracked.method.is_none());
        let call = call.map_or(self.tracked, |call| call);
        match call.message.method() {
            _ if self.part.method == "sampling/createMessage" => self.part.method,
            // A task's id differs in every run.
            "tasks/get" | "notifications/tasks" => "a task",
            method => call.subject().unwrap_or(method),
        }
    }

    fn get_member(&self, path: &str) -> &'a Value {
        path.split('/')
            .fold(self.part.value, |value, key| &value[key])
    }
}

/// Whether `text` decodes as Base64, with or without padding.
pub fn is_base64(text: &str) -> bool {
    BASE64_ENGINE.decode(text).is_ok()
}

fn is_mime_type(text: &str) -> bool {
    // The parser rejects the space that may precede a parameter.
    let essence = text.split(';').next().unwrap_or_default().trim_end();
    essence
        .parse::<mime::Mime>()
        .is_ok_and(|parsed| !parsed.subtype().as_str().is_empty())
}

fn find_icon_violation(icon: &Value) -> Option<(&'static str, &'static str)> {
    let is_size = |size: &str| {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        size.eq_ignore_ascii_case("any")
            || size
                .split_once(['x', 'X'])
                .is_some_and(|(width, height)| is_number(width) && is_number(height))
    };
    let source = icon["src"].as_str()?;
    match url::Url::parse(source).as_ref().map(url::Url::scheme) {
        Ok("http" | "https") => {}
        Ok("data")
            if source
                .split_once(";base64,")
                .is_none_or(|(_, data)| BASE64_ENGINE.decode(data).is_ok()) => {}
        Ok("data") => return Some(("src", "does not hold Base64")),
        _ => {
            return Some((
                "src",
                "is neither an HTTP(S) nor a data URI, so clients must reject it",
            ));
        }
    }
    if icon["mimeType"]
        .as_str()
        .is_some_and(|declared_type| !is_mime_type(declared_type))
    {
        return Some(("mimeType", "is not a MIME type"));
    }
    json::items(&icon["sizes"])
        .iter()
        .filter_map(Value::as_str)
        .any(|size| !is_size(size))
        .then_some(("sizes", "has a size that is neither WxH nor \"any\""))
}
