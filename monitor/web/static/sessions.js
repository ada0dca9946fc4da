// Fetch a count that is too slow to compute with the page.
const countElement = document.querySelector("[data-count-url]");
if (countElement) {
  const lowerBound = countElement.textContent;
  countElement.textContent = `${lowerBound} (counting…)`;
  try {
    const { total } = await (await fetch(countElement.dataset.countUrl)).json();
    const count = total.toLocaleString("en-US");
    countElement.textContent = `${count} matching sessions`;
    document.querySelector("[data-total]").textContent = ` of ${count} sessions`;
  } catch {
    countElement.textContent = `${lowerBound} (counting failed: reload the page)`;
  }
}
