// Text that was written for a terminal, as that would have shown it, without its colours.

// A control sequence, a string such as a title or a link's target, or any other escape.
const ESCAPE = /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]/g;
const TO_LINE_START = /\x1b\[[01]?G/g;
const CONTROL = /[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]/g;

export function plain(text) {
  return text.replace(TO_LINE_START, "\r").replace(ESCAPE, "").replace(CONTROL, "").split("\n").map(lastOf).join("\n");
}

/** A progress bar draws its line again and again, after a return or after backspaces. */
function lastOf(line) {
  const drawings = line.split("\r").map((each) => (each.includes("\b") ? backspaced(each) : each));
  return drawings.findLast((each) => each.trim()) ?? "";
}

function backspaced(text) {
  const characters = [];
  let at = 0;
  for (const character of text) {
    if (character === "\b") at = Math.max(at - 1, 0);
    else characters[at++] = character;
  }
  return characters.join("");
}
