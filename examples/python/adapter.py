"""An adapter in Python, for the same made-up CLI as the crate that `bridge-host adapter new` writes."""

import json

from wit_world import exports
from wit_world.exports import adapter as wit


class Run(wit.Run):
    def __init__(self) -> None:
        self.answer = ""
        self.session: str | None = None
        self.failure: wit.Failure | None = None
        self.complete = False

    def feed(self, channel: wit.Channel, lines: str) -> wit.Reaction:
        reaction = wit.Reaction(events=[], actions=[], extra=[])
        if channel == wit.Channel.STDOUT:
            for line in lines.split("\n"):
                self.take(parse(line), reaction)
        return reaction

    def take(self, event: object, reaction: wit.Reaction) -> None:
        match event:
            case {"type": "session", "id": str(session)}:
                self.session = whole(session)
                reaction.events.append(wit.Event(wit.Happening_Session(self.session), []))
            case {"type": "message", "text": str(text)}:
                self.answer = whole(text)
                reaction.events.append(wit.Event(wit.Happening_Text(self.answer), []))
            case {"type": "error", "message": str(message)}:
                self.failure = wit.Failure("auth" if message.startswith("401") else "cli_failed", whole(message))
            case {"type": "end"}:
                self.complete = True
                reaction.actions.append(wit.Action_Done())

    def finish(self, ending: wit.Ending) -> wit.Outcome:
        failure = self.failure
        if failure is None and ending.exit_code != 0 and ending.stopped != "done":
            failure = wit.Failure("cli_failed", f"The CLI failed. {ending.stderr}")
        if failure is None and not self.complete:
            failure = wit.Failure("bad_output", "The CLI's output ended before its final event.")
        return wit.Outcome(self.answer, self.session, failure, usage=None, details=[], events=[], extra=[])


class Adapter(exports.Adapter):
    def plan(self, request: wit.Request) -> tuple[wit.Invocation, Run]:
        text, slot = wit.Piece_Text, wit.Piece_Slot
        arguments: list[list[wit.Piece]] = [[text("run")], [text("--json")]]
        if request.tier != wit.Tier.READ_ONLY:
            arguments.append([text("--write")])
        if request.model is not None:
            arguments += [[text("--model")], [slot("model")]]
        if request.resume:
            arguments.append([text("--resume="), slot("session")])
        prompt = f"{request.instructions}\n\n{request.prompt}" if request.instructions else request.prompt
        return wit.Invocation(arguments, env=[], prompt=None, stdin=prompt, keep_stdin_open=False, extra=[]), Run()


def parse(line: str) -> object:
    """An exception would be a trap, so a line that is not JSON is nothing."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def whole(text: str) -> str:
    """JSON can hold half of a surrogate pair, and the contract's strings cannot."""
    return text.encode(errors="replace").decode()
