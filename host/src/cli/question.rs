//! Puts a run's question to the person at the terminal.

use super::foreground::screen::{has_keyboard, is_readable};
use super::output::note;
use bridge_base::outcome::Answer;
use bridge_engine::{Engine, Question};
use rustix::stdio::stdin;
use rustix::termios::{self, QueueSelector};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_ANSWER: usize = 200;

pub fn is_possible() -> bool {
    has_keyboard() && io::stderr().is_terminal()
}

/// Returns when the person has answered, the question has lapsed, or `interrupted` says so. The terminal may be raw.
pub fn ask(engine: &Engine, question: &Question, interrupted: &dyn Fn() -> bool) {
    // Without the terminal there is no answer, and the question lapses.
    let show = |text: &str| drop(io::stderr().write_all(text.as_bytes()));
    if !has_keyboard() {
        return;
    }
    let _ = termios::tcflush(stdin(), QueueSelector::IFlush);
    let echoes = termios::tcgetattr(stdin()).is_ok_and(|it| it.local_modes.contains(termios::LocalModes::ECHO));
    // The agent may have left the text hidden, or in the colour of the background.
    show(&format!(
        "\x1b[0m\x1b(B\x1b[?2026l\r\n\x1b[Jbridge-host: {question}\r\n  y: for this run, w: for this workspace, n: no. Then Enter [n]: "
    ));
    let (mut line, mut bytes) = (Vec::new(), [0; 256]);
    let answer = loop {
        if !engine.runs.is_open(question) {
            return show("\r\nbridge-host: No answer came in time, so it is refused.\r\n");
        }
        if interrupted() || line.len() > LONGEST_ANSWER || line.contains(&3) {
            break Answer::Cancel;
        }
        if line.contains(&b'\r') || line.contains(&b'\n') {
            break parse(&line);
        }
        match is_readable(stdin(), PAUSE).then(|| rustix::io::read(stdin(), &mut bytes)) {
            Some(Ok(length @ 1..)) => {
                line.extend(&bytes[..length]);
                show(&String::from_iter(
                    bytes[..length].iter().filter(|it| !echoes && it.is_ascii_graphic()).map(|it| char::from(*it)),
                ));
            }
            Some(_) => break Answer::Cancel,
            None => {}
        }
    };
    show(if echoes { "" } else { "\r\n" });
    engine.runs.answer_question(&question.run, &question.key, answer).unwrap_or_else(|failure| note(failure.message));
}

/// A terminal's report of focus or of the mouse is no part of what was typed.
fn parse(line: &[u8]) -> Answer {
    match bridge_base::text::printable(&String::from_utf8_lossy(line)).trim().to_ascii_lowercase().as_str() {
        "y" | "yes" | "r" | "run" => Answer::AllowForRun,
        "w" | "workspace" => Answer::AllowForWorkspace,
        _ => Answer::Decline,
    }
}
