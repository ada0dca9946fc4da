// The draft page: the cursor's line number, a copy button, and the size limit of the form.

const textarea = document.querySelector(".draft textarea");
const copyButton = document.querySelector("[data-copy]");

// Errors cite line numbers, which a textarea does not display.
function showCursorLine() {
  const lineNumber = textarea.value.slice(0, textarea.selectionStart).split("\n").length;
  document.querySelector("[data-cursor]").textContent = `Line ${lineNumber}`;
}

// Block a submission that the server would refuse unread, since its error page would lose the text.
function validateSize() {
  const maxBytes = Number(textarea.dataset.maxBytes);
  const byteCount = new Blob([textarea.value.replaceAll("\n", "\r\n")]).size;
  const message = `The draft has ${byteCount} bytes, but the limit is ${maxBytes}. Shorten or copy it.`;
  textarea.setCustomValidity(byteCount > maxBytes ? message : "");
}

textarea.addEventListener("selectionchange", showCursorLine);
textarea.addEventListener("input", () => {
  validateSize();
  copyButton.textContent = "Copy";
});
// A download does not load a new page, so the previous result would stay on display.
textarea.form.addEventListener("submit", () => {
  document.getElementById("draft-result")?.remove();
  textarea.removeAttribute("aria-invalid");
  textarea.removeAttribute("aria-describedby");
});
// The clipboard API requires HTTPS or a loopback address.
copyButton.hidden = !navigator.clipboard;
copyButton.addEventListener("click", async () => {
  await navigator.clipboard.writeText(textarea.value);
  copyButton.textContent = "Copied";
});
validateSize();
