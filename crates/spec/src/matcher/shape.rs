//! What is known about a value before it is seen.

use super::types::Type;

/// The form of the values that a matcher will be given. An expectation that no such value can meet
/// is refused when the file is loaded; under `$not` or `no_events` it would otherwise always pass.
#[derive(Clone, Copy)]
pub enum Shape {
    /// Any JSON.
    Any,
    /// A string. A number in the file stands for its digits, as in `Content-Length: 17`.
    Text,
    /// A whole number.
    Integer,
    /// A string, or an array of them.
    TextOrList,
    /// An array of strings. A single string in the file stands for an array of one.
    Addresses,
    /// An array.
    List(&'static Shape),
    /// An object with any keys.
    Map(&'static Shape),
    /// An object of strings whose keys are in lower case.
    Headers,
    /// An object with some of these keys.
    Record(&'static [(&'static str, Shape)]),
}

impl Shape {
    /// The parameters of a URL, or the fields of a form.
    pub const QUERY: Self = Self::Map(&Self::TextOrList);
    /// The fields and files of a multipart body.
    pub const PARTS: Self = Self::Map(&Self::Any);
    /// The rows of a statement.
    pub const ROWS: Self = Self::List(&Self::Map(&Self::Any));
    /// A server-sent event.
    pub const EVENT: Self =
        Self::Record(&[("event", Self::Text), ("id", Self::Text), ("data", Self::Text), ("json", Self::Any)]);
    /// A message of a WebSocket or of a gRPC call, or its end.
    pub const MESSAGE: Self = Self::Record(&[
        ("event", Self::Text),
        ("id", Self::Text),
        ("data", Self::Text),
        ("json", Self::Any),
        ("base64", Self::Text),
        ("code", Self::Integer),
        ("status", Self::Text),
        ("metadata", Self::Headers),
    ]);
    /// The cookies that a response sets, by name.
    pub const COOKIES: Self = Self::Map(&Self::Record(&[
        ("value", Self::Text),
        ("domain", Self::Text),
        ("path", Self::Text),
        ("expires", Self::Text),
        ("max_age", Self::Integer),
        ("same_site", Self::Text),
        ("secure", Self::Any),
        ("http_only", Self::Any),
    ]));
    /// The requests that a stub received.
    pub const REQUESTS: Self = Self::List(&Self::Record(&[
        ("method", Self::Text),
        ("url", Self::Text),
        ("headers", Self::Headers),
        ("query", Self::QUERY),
        ("json", Self::Any),
        ("form", Self::QUERY),
        ("multipart", Self::PARTS),
        ("body", Self::Text),
    ]));
    /// Mail messages.
    pub const MESSAGES: Self = Self::List(&Self::Record(&[
        ("from", Self::Text),
        ("to", Self::Addresses),
        ("subject", Self::Text),
        ("text", Self::Text),
        ("html", Self::Text),
        ("links", Self::List(&Self::Text)),
        (
            "attachments",
            Self::List(&Self::Record(&[
                ("name", Self::Text),
                ("type", Self::Text),
                ("size", Self::Integer),
                ("text", Self::Text),
            ])),
        ),
    ]));

    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Text => "text",
            Self::Integer => "a whole number",
            Self::TextOrList => "text or a list",
            Self::Addresses | Self::List(_) => "a list",
            Self::Map(_) | Self::Headers | Self::Record(_) => "a table of keys and values",
        }
    }

    /// The shape of its elements, if it can be an array.
    pub(super) fn element(self) -> Option<Self> {
        match self {
            Self::Any => Some(Self::Any),
            Self::TextOrList | Self::Addresses => Some(Self::Text),
            Self::List(element) => Some(*element),
            _ => None,
        }
    }

    pub(super) fn can_be_object(self) -> bool {
        matches!(self, Self::Any | Self::Map(_) | Self::Headers | Self::Record(_))
    }

    pub(super) fn can_be(self, kind: Type) -> bool {
        match kind {
            Type::Null | Type::Boolean => matches!(self, Self::Any),
            Type::Number | Type::Integer => self.can_be_number(),
            Type::String | Type::Uuid | Type::Datetime => self.can_be_text(),
            Type::Array => self.element().is_some(),
            Type::Object => self.can_be_object(),
        }
    }

    pub(super) fn can_be_text(self) -> bool {
        matches!(self, Self::Any | Self::Text | Self::TextOrList)
    }

    pub(super) fn can_be_number(self) -> bool {
        matches!(self, Self::Any | Self::Integer)
    }
}
