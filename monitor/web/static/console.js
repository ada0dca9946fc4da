// Progressive enhancement: every page also works without JavaScript.
"use strict";

const TOOLTIP_MARGIN_PIXELS = 8;
const TOOLTIP_OFFSET_PIXELS = 14;

// Submit `form` when a menu is changed with a pointer, and omit empty fields from the URL.
function initializeFilterForm(form) {
  let isUsingPointer = false;
  form.addEventListener("pointerdown", () => (isUsingPointer = true));
  form.addEventListener("keydown", () => (isUsingPointer = false));
  form.addEventListener("change", ({ target }) => {
    if (isUsingPointer && target.matches("select")) form.requestSubmit();
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const nonEmptyFields = [...new FormData(form)].filter(([, value]) => value);
    location.assign(`${form.getAttribute("action")}?${new URLSearchParams(nonEmptyFields)}`);
  });
  // After Back, the browser would restore the values that led away from this page.
  window.addEventListener("pageshow", ({ persisted }) => persisted && form.reset());
}

// Show the `aria-label` of the chart point under the pointer in a tooltip.
function initializeChartTooltips() {
  const tooltip = document.createElement("div");
  tooltip.className = "tooltip";
  tooltip.hidden = true;
  document.body.append(tooltip);
  for (const chart of document.querySelectorAll(".chart")) {
    const showTooltip = ({ target, clientX, clientY }) => {
      const point = target.closest("a");
      tooltip.hidden = !point;
      if (!point) return;
      tooltip.textContent = point.getAttribute("aria-label");
      const viewportWidth = document.documentElement.clientWidth;
      const maxLeft = viewportWidth - tooltip.offsetWidth - TOOLTIP_MARGIN_PIXELS;
      const left = Math.min(clientX - tooltip.offsetWidth / 2, maxLeft);
      tooltip.style.left = `${Math.max(TOOLTIP_MARGIN_PIXELS, left)}px`;
      tooltip.style.top = `${clientY - tooltip.offsetHeight - TOOLTIP_OFFSET_PIXELS}px`;
    };
    let tappedPoint = null;
    chart.addEventListener("pointermove", showTooltip);
    chart.addEventListener("pointerleave", () => (tooltip.hidden = true));
    // A touch screen has no hover, so the first tap shows the value and the second follows the link.
    chart.addEventListener("click", (event) => {
      const point = event.target.closest("a");
      if (!matchMedia("(hover: none)").matches || point === tappedPoint) return;
      event.preventDefault();
      tappedPoint = point;
      showTooltip(event);
    });
  }
  window.addEventListener("scroll", () => (tooltip.hidden = true));
}

// Close the drop-down `menu` on Escape, on a click outside it, and on leaving the page.
function initializeMenu(menu) {
  document.addEventListener("click", ({ target }) => (menu.open &&= menu.contains(target)));
  window.addEventListener("pagehide", () => (menu.open = false));
  menu.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    menu.open = false;
    menu.querySelector("summary").focus();
  });
}

// Activate the control whose `data-key` is the pressed key, or else dispatch a `shortcut` event for
// the page's own script. Text input disables all shortcuts.
function handleKeyDown(event) {
  const isTyping = event.target.matches("textarea, select, input:not([type=radio])");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (control) {
    event.preventDefault();
    control.focus();
    control.click();
  } else {
    document.dispatchEvent(new CustomEvent("shortcut", { detail: key }));
  }
}

document.querySelectorAll("[data-filters]").forEach(initializeFilterForm);
if (matchMedia("(max-width: 860px)").matches) {
  for (const details of document.querySelectorAll("[data-collapse-when-narrow]")) {
    details.open = false;
  }
}
// The server never receives the fragment of the URL that the login form returns to.
const nextUrlInput = document.querySelector(".login [name=next]");
if (nextUrlInput) nextUrlInput.value += location.hash;
initializeChartTooltips();
document.querySelectorAll(".menu").forEach(initializeMenu);
document.addEventListener("keydown", handleKeyDown);
