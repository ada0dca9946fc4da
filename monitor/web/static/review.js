// The review page: keyboard shortcuts, unsaved answers and the browser's history.

const reviewForm = document.querySelector("[data-review]");
const questions = reviewForm ? [...reviewForm.querySelectorAll(".question")] : [];
let currentIndex = 0;

// Make the question at `index` current. An index that is out of range is clamped.
function selectQuestion(index) {
  currentIndex = Math.max(0, Math.min(index, questions.length - 1));
  for (const question of questions) {
    question.classList.toggle("current", question === questions[currentIndex]);
  }
}

// Handle a shortcut of the review page. A digit answers the current question and selects the next.
function handleReviewKey(key) {
  const question = questions[currentIndex];
  const option = question.querySelector(`[data-digit="${CSS.escape(key)}"]`);
  if (option) {
    option.checked = true;
    // Otherwise Enter would activate the element that was clicked last.
    document.activeElement.blur();
  }
  if (option || key === "j") {
    selectQuestion(currentIndex + 1);
  } else if (key === "k") {
    selectQuestion(currentIndex - 1);
  } else if (key === "x") {
    for (const input of question.querySelectorAll("input")) input.checked = false;
  } else if (key === "t") {
    for (const details of document.querySelectorAll(".collapsible")) details.open = true;
  } else if (key === "enter" && document.activeElement === document.body) {
    reviewForm.requestSubmit();
  }
  if (question !== questions[currentIndex]) {
    questions[currentIndex].scrollIntoView({ block: "nearest" });
  }
}

// Keep the unsaved answers of a new case while the user visits another page in this tab.
function initializeDraft(form) {
  const storageKey = "review-draft";
  const { draftKey } = form.dataset;
  const draft = JSON.parse(sessionStorage.getItem(storageKey));
  if (draft?.draftKey === draftKey) {
    for (const [name, value] of draft.fields) {
      const control = form.elements.namedItem(name);
      if (control) control.value = value;
    }
  }
  window.addEventListener("pagehide", () => {
    const fields = [...new FormData(form)].filter(([, value]) => value);
    sessionStorage.setItem(storageKey, JSON.stringify({ draftKey, fields }));
  });
}

// The queue's URL always shows the next case. Make Back show the case that this history entry had.
function restoreCaseFromHistory({ persisted }) {
  const caseUrl = history.state?.caseUrl;
  if (caseUrl && (persisted || caseUrl !== reviewForm?.action)) location.replace(caseUrl);
}

if (location.pathname.startsWith("/review")) {
  window.addEventListener("pageshow", restoreCaseFromHistory);
  const [navigation] = performance.getEntriesByType("navigation");
  if (navigation?.type !== "back_forward") history.replaceState({ caseUrl: reviewForm?.action }, "");
}
if (reviewForm?.dataset.draftKey) initializeDraft(reviewForm);
selectQuestion(0);
questions.forEach((question, index) => {
  question.addEventListener("focusin", () => selectQuestion(index));
});
// console.js dispatches `shortcut` for a key that is not text input and that no control has.
document.addEventListener("shortcut", ({ detail: key }) => questions.length && handleReviewKey(key));
