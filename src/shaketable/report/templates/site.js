// Filters for the list of trials and for a timeline. Text is only ever set as text.
"use strict";

const PAGE_SIZE = 100;
const FILTERED = ["condition", "task", "result", "outcome"]; // the first columns of a row, in order
const FAULTS = 8;

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function trialRow(row, labels) {
  const [condition, task, result, outcome] = FILTERED.map((name, column) => labels[name][row[column]]);
  const [repeat, attempt, score, calls, faults, seconds, cost, page] = row.slice(FILTERED.length);
  const name = `${task}, repeat ${repeat}${attempt > 1 ? `, attempt ${attempt}` : ""}`;
  const first = element("td", "");
  first.append(page ? Object.assign(element("a", name), { href: page }) : name);
  const verdict = element("td", "");
  verdict.append(element("span", result, `tag ${{ passed: "pass", failed: "fail" }[result] ?? ""}`));
  const numbers = [score === null ? "–" : +score.toPrecision(4), calls, faults, seconds.toFixed(1), cost || "–"];
  const line = element("tr", "");
  line.append(first, element("td", condition), verdict, element("td", outcome));
  line.append(...numbers.map((number) => element("td", number, "n")));
  return line;
}

function filterTrials(form, { labels, rows }) {
  const [list, count, more] = ["trials", "count", "more"].map((id) => document.getElementById(id));
  // Two conditions may share a name, so those go by number.
  const valueOf = (name, number) => (name === "condition" ? String(number) : labels[name][number]);
  for (const name of FILTERED) {
    (labels[name] ?? []).forEach((label, number) => form[name].add(new Option(label, valueOf(name, number))));
  }
  let matching = [];

  function showMore() {
    const shown = list.rows.length;
    list.append(...matching.slice(shown, shown + PAGE_SIZE).map((row) => trialRow(row, labels)));
    more.hidden = list.rows.length === matching.length;
    const part = more.hidden ? "" : `, of which ${list.rows.length.toLocaleString("en")} are shown`;
    count.textContent = `${matching.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} attempts${part}`;
  }

  function apply() {
    const asked = new URLSearchParams(location.hash.slice(1));
    for (const select of form.elements) select.value = asked.get(select.name) ?? "";
    const tests = FILTERED.flatMap((name, column) => {
      const wanted = asked.get(name);
      return wanted ? [(row) => valueOf(name, row[column]) === wanted] : [];
    });
    if (asked.get("faults")) tests.push((row) => row[FAULTS] > 0 === (asked.get("faults") === "some"));
    matching = rows.filter((row) => tests.every((test) => test(row)));
    list.replaceChildren();
    showMore();
  }

  form.addEventListener("change", () => {
    history.replaceState(null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
    apply();
  });
  more.addEventListener("click", showMore);
  addEventListener("hashchange", apply);
  apply();
}

function filterSteps(form) {
  form.addEventListener("change", () => {
    const agent = form.agent?.value;
    for (const step of document.querySelectorAll(".timeline > li")) {
      const someoneElses = agent && step.dataset.agent && step.dataset.agent !== agent;
      step.hidden = Boolean(someoneElses || (form.faults?.checked && !step.classList.contains("fault")));
    }
  });
}

if (document.forms.filters) filterTrials(document.forms.filters, TRIALS);
if (document.forms.steps) filterSteps(document.forms.steps);

// Paper can't unfold a table.
addEventListener("beforeprint", () => {
  const folded = [...document.querySelectorAll("details.rows:not([open])")];
  for (const details of folded) details.open = true;
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
