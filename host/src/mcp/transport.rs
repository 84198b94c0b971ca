//! Messages on stdio, one to a line. A request that cannot be read gets an error with its id, wherever in the line that is.

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::io::{self, BufRead, Read};
use tokio::io::{Empty, Stdout};
use tokio::sync::mpsc;

/// A parsed value takes a hundred times the two bytes that can spell it. No tool takes nearly this many.
const MOST_VALUES: usize = 100_000;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// A message for the server, or the reply to a request that it will never see.
type Incoming = Result<ClientJsonRpcMessage, Box<ServerJsonRpcMessage>>;
type Sending = std::pin::Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

pub struct Stdio {
    incoming: mpsc::Receiver<Incoming>,
    output: AsyncRwTransport<RoleServer, Empty, Stdout>,
    /// It is kept here, since rmcp may drop a call of `receive` halfway.
    refusing: Option<Sending>,
    has_asked: bool,
}

impl Stdio {
    pub fn new(longest_message: usize) -> io::Result<Self> {
        let (sender, incoming) = mpsc::channel(1);
        let read = move || {
            let mut input = io::stdin().lock();
            // An error on stdin ends the session, as its end does.
            while let Ok(Some(found)) = read_line(&mut input, longest_message) {
                if found.into_iter().any(|message| sender.blocking_send(message).is_err()) {
                    break;
                }
            }
        };
        std::thread::Builder::new().spawn(read)?;
        let output = AsyncRwTransport::new_server(tokio::io::empty(), tokio::io::stdout());
        Ok(Self { incoming, output, refusing: None, has_asked: false })
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.has_asked |= matches!(message, JsonRpcMessage::Request(_));
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                let sent = refusing.await;
                self.refusing = None;
                sent.ok()?;
            }
            match self.incoming.recv().await? {
                // rmcp gives up on a client that opens with an answer.
                Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) if !self.has_asked => {}
                Ok(message) => return Some(message),
                Err(reply) => self.refusing = Some(Box::pin(self.output.send(*reply))),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

/// None at the end of the input.
fn read_line(input: &mut impl BufRead, longest: usize) -> io::Result<Option<Vec<Incoming>>> {
    let mut line = Vec::new();
    if input.take(longest as u64).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.len() < longest || line.ends_with(b"\n") {
        return Ok(Some(parse(line.strip_prefix(BOM).unwrap_or(&line).trim_ascii())));
    }
    // Some clients write the id last, so the rest of the line is searched without being kept.
    let mut rest = RestOfLine { input, ended: false };
    let envelope = Envelope::read(serde_json::Deserializer::from_reader(io::BufReader::new(line.chain(&mut rest))));
    io::copy(&mut rest, &mut io::sink())?;
    let problem = format!("The message is longer than {longest} bytes; shorten it, or raise limits.prompt_bytes.");
    Ok(Some(Vec::from_iter(envelope.refusal(ErrorData::invalid_request(problem, None)))))
}

fn parse(line: &[u8]) -> Vec<Incoming> {
    let envelope = |text| Envelope::read(serde_json::Deserializer::from_slice(text));
    let invalid = |problem: String| ErrorData::invalid_request(problem, None);
    let error = match has_few_values(line).then(|| serde_json::from_slice::<ClientJsonRpcMessage>(line)) {
        _ if line.is_empty() => return Vec::new(),
        None => invalid(format!("The message holds over {MOST_VALUES} values; send fewer.")),
        Some(Ok(answer @ (JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)))) if !envelope(line).has_method => {
            return vec![Ok(answer)];
        }
        Some(Ok(request @ JsonRpcMessage::Request(_))) => return vec![Ok(request)],
        Some(Ok(notice @ JsonRpcMessage::Notification(_))) if !envelope(line).has_id => return vec![Ok(notice)],
        Some(_) => {
            match (serde_json::from_slice::<Vec<Envelope>>(line), serde_json::from_slice::<serde_json::Value>(line)) {
                (Ok(batch), _) if !batch.is_empty() => {
                    let error = invalid("Batches are not supported; send each request on a line of its own.".into());
                    return batch.into_iter().filter_map(|item| item.refusal(error.clone())).collect();
                }
                (_, Ok(_)) => invalid(
                    "The message is no JSON-RPC 2.0 request: check its `jsonrpc`, `id`, `method` and `params`.".into(),
                ),
                (_, Err(cause)) => ErrorData::parse_error(
                    format!(
                        "The message cannot be read ({cause}). Send JSON in UTF-8, with no lone surrogate such as half of an emoji."
                    ),
                    None,
                ),
            }
        }
    };
    let mut found = envelope(line);
    if found.is_cut && !found.has_id {
        // Some clients write the id last, where it can still be read.
        let end = memchr::memmem::rfind(line, br#""id""#).map(|at| [b"{", &line[at..]].concat());
        found.id = end.and_then(|end| Envelope::read(serde_json::Deserializer::from_slice(&end)).id);
    }
    Vec::from_iter(found.refusal(error))
}

fn has_few_values(line: &[u8]) -> bool {
    let (mut values, mut quoted, mut escaped) = (0, false, false);
    for byte in line {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => values += 1,
            _ => {}
        }
    }
    values <= MOST_VALUES
}

/// What can be told of a message without decoding its content, which is where a fault most often lies.
#[derive(Default)]
struct Envelope {
    id: Option<RequestId>,
    has_id: bool,
    has_method: bool,
    /// A syntax error came before the end, so an id may follow it.
    is_cut: bool,
}

impl Envelope {
    fn read<'a>(mut text: serde_json::Deserializer<impl serde_json::de::Read<'a>>) -> Self {
        let mut envelope = Self::default();
        // The fields before a syntax error still count.
        envelope.is_cut = text.deserialize_map(&mut envelope).is_err();
        envelope
    }

    /// A notification gets no reply. A line that shows no id gets one without.
    fn refusal(self, error: ErrorData) -> Option<Incoming> {
        (self.has_id || self.is_cut || !self.has_method).then(|| Err(Box::new(JsonRpcMessage::error(error, self.id))))
    }
}

impl<'de> Deserialize<'de> for Envelope {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut envelope = Self::default();
        input.deserialize_map(&mut envelope).map(|()| envelope)
    }
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut fields: M) -> Result<(), M::Error> {
        #[derive(Deserialize, PartialEq)]
        #[serde(field_identifier, rename_all = "lowercase")]
        enum Field {
            Id,
            Method,
            #[serde(other)]
            Other,
        }
        while let Some(field) = fields.next_key::<Field>()? {
            (self.has_id, self.has_method) =
                (self.has_id || field == Field::Id, self.has_method || field == Field::Method);
            match field {
                Field::Id => self.id = Some(fields.next_value()?),
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

struct RestOfLine<'a, R> {
    input: &'a mut R,
    ended: bool,
}

impl<R: BufRead> Read for RestOfLine<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ahead = if self.ended { &[] } else { self.input.fill_buf()? };
        let ahead = &ahead[..ahead.len().min(buffer.len())];
        let end = memchr::memchr(b'\n', ahead);
        let length = end.map_or(ahead.len(), |at| at + 1);
        buffer[..length].copy_from_slice(&ahead[..length]);
        self.ended |= end.is_some();
        self.input.consume(length);
        Ok(length)
    }
}
