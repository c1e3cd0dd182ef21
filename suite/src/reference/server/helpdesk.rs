//! The help desk of a small shop.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::call::{Call, HandlerError, HandlerResult};
use super::catalog::{self, Catalog};
use super::content::{
    self, prompt_result, structured_result, text, text_resource_result, text_result,
};
use super::input::InputRequest;
use super::subscriptions::Change;
use crate::protocol::json;

const POLICY_URI: &str = "kb://returns-policy";
const POLICY_TEXT: &str = "Unused goods can be returned within 30 days, for a full refund.";
const QUEUE_URI: &str = "helpdesk://queue";
const ARTICLE_TEMPLATE: &str = "kb://articles/{topic}";
const ARTICLES: [(&str, &str); 3] = [
    ("payment", "We take cards and bank transfers."),
    (
        "shipping",
        "Orders leave the warehouse within two working days.",
    ),
    ("warranty", "Everything we sell is covered for two years."),
];
const STATUSES: [&str; 3] = ["packing", "shipped", "delivered"];
const TIME_PER_CARRIER: Duration = Duration::from_millis(25);

pub(super) fn register(catalog: &mut Catalog) {
    let tools = &mut catalog.tools;
    tools.add(lookup_order_tool(), lookup_order);
    tools.add(create_ticket_tool(), create_ticket);
    tools.add_async(cancel_order_tool(), |call| Box::pin(cancel_order(call)));
    tools.add_async(trace_parcel_tool(), |call| Box::pin(trace_parcel(call)));
    tools.add(quote_shipping_tool(), quote_shipping);
    add_resources(catalog);
    add_prompts(catalog);
}

fn lookup_order_tool() -> Value {
    json!({
        "name": "lookup_order",
        "title": "Look up an order",
        "description": "Gives the status and total of an order.",
        "icons": content::icons(),
        "inputSchema": object_schema(&["order_id"], json!({
            "order_id": order_id_schema(),
            "region": {"type": "string", "description": "The shop's region", "x-mcp-header": "Region"},
        })),
        "outputSchema": object_schema(&["order_id", "status", "total"], json!({
            "order_id": {"type": "string"},
            "status": {"type": "string", "enum": STATUSES},
            "total": {"type": "number", "minimum": 0},
        })),
        "annotations": read_only_annotations(),
    })
}

/// Accepts any order id and derives the order details from it.
fn lookup_order(call: &Call) -> HandlerResult {
    let id = call.string_argument("order_id");
    let seed: usize = id.bytes().map(usize::from).sum();
    let (status, total) = (STATUSES[seed % STATUSES.len()], (seed % 90) as f64 + 9.5);
    structured_result(json!({"order_id": id, "status": status, "total": total}))
}

fn create_ticket_tool() -> Value {
    json!({
        "name": "create_ticket",
        "title": "Create a ticket",
        "description": "Opens a support ticket.",
        "inputSchema": object_schema(&["subject", "priority"], json!({
            "subject": {"type": "string", "minLength": 1, "maxLength": 200},
            "priority": {"type": "string", "enum": ["low", "normal", "high"]},
        })),
        "annotations": {"readOnlyHint": false, "destructiveHint": false, "openWorldHint": false},
    })
}

fn create_ticket(call: &Call) -> HandlerResult {
    let ticket_number = call.server().ticket_count.fetch_add(1, Ordering::Relaxed) + 1;
    call.server().broadcast_change(Change::Resource(QUEUE_URI));
    text_result(format!(
        "Opened ticket {ticket_number} with {} priority.",
        call.string_argument("priority")
    ))
}

fn cancel_order_tool() -> Value {
    json!({
        "name": "cancel_order",
        "title": "Cancel an order",
        "description": "Cancels an order, once the user confirms.",
        "inputSchema": object_schema(&["order_id"], json!({"order_id": order_id_schema()})),
        "annotations": {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": false},
    })
}

async fn cancel_order(call: &Call) -> HandlerResult {
    let id = call.string_argument("order_id");
    let fields = json!({"confirm": {"type": "boolean", "title": "Yes, cancel it"}});
    let form = InputRequest::form(&format!("Cancel order {id}?"), fields);
    let response = call.request_input("confirm", form).await?;
    if response["action"] == "accept" && response["content"]["confirm"] == true {
        text_result(format!("Order {id} is cancelled."))
    } else {
        text_result(format!("Order {id} stands."))
    }
}

fn trace_parcel_tool() -> Value {
    json!({
        "name": "trace_parcel",
        "title": "Trace a parcel",
        "description": "Asks each carrier in turn for an order's parcel, and reports progress.",
        "inputSchema": object_schema(&["order_id"], json!({
            "order_id": order_id_schema(),
            "carriers": {"type": "integer", "minimum": 2, "maximum": 8, "default": 4},
        })),
        "execution": {"taskSupport": "optional"},
        "annotations": read_only_annotations(),
    })
}

/// Cancellation drops this future, so the work stops at the next await.
async fn trace_parcel(call: &Call) -> HandlerResult {
    let carrier_count = call
        .argument("carriers")
        .as_f64()
        .map_or(4, |count| count as u64);
    call.log("info", "tracing a parcel");
    for carrier in 1..=carrier_count {
        call.log("debug", &format!("asking carrier {carrier}"));
        tokio::time::sleep(TIME_PER_CARRIER).await;
        call.report_progress(carrier, carrier_count, &format!("Asked carrier {carrier}"));
    }
    call.log("warning", "only the last carrier knew the parcel");
    text_result(format!("The parcel is with carrier {carrier_count}."))
}

fn quote_shipping_tool() -> Value {
    let parcel = object_schema(
        &["weight_kg"],
        json!({
            "weight_kg": {"type": "number", "exclusiveMinimum": 0, "maximum": 70},
            "quantity": {"type": "integer", "minimum": 1, "maximum": 1000},
            "labels": {"type": "array", "items": {"type": "string"}, "uniqueItems": true},
        }),
    );
    json!({
        "name": "quote_shipping",
        "title": "Quote shipping",
        "description": "Prices the shipping of some parcels.",
        "inputSchema": object_schema(&["destination", "parcels"], json!({
            "destination": object_schema(&["country"], json!({
                "country": {"type": "string", "pattern": "^[A-Z]{2}$"},
                "city": {"type": "string", "maxLength": 80},
            })),
            "parcels": {"type": "array", "items": parcel, "minItems": 1, "maxItems": 20},
            "speed": {"type": "string", "enum": ["standard", "express"]},
            "insured": {"type": "boolean"},
            "discount_cents": {"type": "integer"},
            "note": {"type": ["string", "null"]},
        })),
        "outputSchema": object_schema(&["cents"], json!({"cents": {"type": "integer", "minimum": 0}})),
        "annotations": read_only_annotations(),
    })
}

fn quote_shipping(call: &Call) -> HandlerResult {
    let number = |value: &Value, default| value.as_f64().unwrap_or(default);
    let weight =
        |parcel: &Value| number(&parcel["weight_kg"], 0.0) * number(&parcel["quantity"], 1.0);
    let kilograms: f64 = json::items(call.argument("parcels"))
        .iter()
        .map(weight)
        .sum();
    let rate = if call.string_argument("speed") == "express" {
        250.0
    } else {
        100.0
    };
    let insurance = if call.argument("insured") == true {
        300.0
    } else {
        0.0
    };
    let discount = number(call.argument("discount_cents"), 0.0).max(0.0);
    structured_result(json!({"cents": (kilograms * rate + insurance - discount) as u64}))
}

fn add_resources(catalog: &mut Catalog) {
    let resource = |uri, name, description, mime_type| json!({"uri": uri, "name": name, "description": description, "mimeType": mime_type});
    let mut policy = resource(
        POLICY_URI,
        "returns-policy",
        "When goods can be returned.",
        "text/plain",
    );
    policy["title"] = "Returns policy".into();
    policy["icons"] = content::icons();
    let resources = &mut catalog.resources;
    resources.add(policy, |call| {
        text_resource_result(call, "text/plain", POLICY_TEXT)
    });
    resources.add(
        resource("kb://logo", "logo", "The shop's logo.", "image/png"),
        content::image_resource_result,
    );
    resources.add(
        resource(QUEUE_URI, "queue", "The open tickets.", "application/json"),
        |call| {
            let open_count = call.server().ticket_count.load(Ordering::Relaxed);
            text_resource_result(
                call,
                "application/json",
                &json!({"open": open_count}).to_string(),
            )
        },
    );
    let template = json!({
        "uriTemplate": ARTICLE_TEMPLATE,
        "name": "article",
        "description": "A help article, by topic.",
        "mimeType": "text/plain",
    });
    let article = catalog.templates.add(template, read_article);
    article.add_suggestions("topic", ARTICLES.map(|(topic, _)| topic));
}

fn read_article(call: &Call) -> HandlerResult {
    let requested_topic =
        catalog::match_template_variable(ARTICLE_TEMPLATE, call.string_param("uri"));
    match ARTICLES
        .iter()
        .find(|(topic, _)| Some(*topic) == requested_topic)
    {
        Some((_, body)) => text_resource_result(call, "text/plain", body),
        None => Err(HandlerError::missing_resource(call)),
    }
}

fn add_prompts(catalog: &mut Catalog) {
    let draft_reply = json!({
        "name": "draft_reply",
        "title": "Draft a reply",
        "description": "Drafts a reply to a customer.",
        "icons": content::icons(),
        "arguments": [
            {"name": "complaint", "description": "What the customer wrote", "required": true},
            {"name": "tone", "description": "How the reply should sound"},
        ],
    });
    let prompts = &mut catalog.prompts;
    let draft_reply = prompts.add(draft_reply, |call| {
        let tone = call.argument("tone").as_str().unwrap_or("friendly");
        prompt_result([text(format!(
            "Write a {tone} reply to: {}",
            call.string_argument("complaint")
        ))])
    });
    draft_reply.add_suggestions("tone", ["apologetic", "formal", "friendly"]);
    let returns = json!({"name": "explain_returns", "description": "Explains the returns policy."});
    prompts.add(returns, |_| {
        prompt_result([
            content::embedded_resource(POLICY_URI, POLICY_TEXT),
            text("Explain this policy simply."),
        ])
    });
    let greeting = json!({"name": "greet_customer", "description": "Opens a conversation."});
    prompts.add(greeting, |_| {
        prompt_result([text("Greet the customer and offer help.")])
    });
}

/// The schema of an object with only `properties`.
fn object_schema(required: &[&str], properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn order_id_schema() -> Value {
    json!({"type": "string", "description": "Such as A-1001", "minLength": 1, "maxLength": 40})
}

fn read_only_annotations() -> Value {
    json!({"readOnlyHint": true, "openWorldHint": false})
}
