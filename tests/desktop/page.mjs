// An IDE's window: an editor that has the cursor, and a chat box that Ctrl+L opens. It tells its back end all it gets.

/* global document, location */

const title = new URLSearchParams(location.search).get("title");
const editor = document.getElementById("editor");
const chat = document.getElementById("chat");

// One at a time, so that the log keeps their order.
let told = Promise.resolve();
function tell(event, text) {
  told = told.then(() => fetch("/event", { method: "POST", body: JSON.stringify({ window: title, event, text }) }));
}

document.addEventListener("keydown", (press) => {
  if (["Control", "Shift", "Alt"].includes(press.key)) return;
  const key = `${press.ctrlKey ? "ctrl+" : ""}${press.key}`;
  tell("key", key);
  if (key === "ctrl+l") {
    press.preventDefault();
    chat.hidden = false;
    chat.focus();
  } else if (key === "Enter" && press.target === chat) {
    press.preventDefault();
    tell("prompt", chat.value);
    chat.value = "";
    editor.focus();
  }
});
editor.addEventListener("input", () => tell("edit", editor.value));

editor.focus();
document.title = title;
