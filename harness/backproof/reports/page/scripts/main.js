// Keep the address and the page in step.

const form = byId("filters");
let typing = false;

const handleOf = (element) => element.querySelector(":scope > summary") ?? element;

function fillForm(view) {
  for (const field of form.querySelectorAll("[name]")) field.value = view[field.name] ?? "";
  typing = false;
}

// Shows what the address says, and brings that into view with the focus. `place` is where the
// reader was on leaving this view.
async function show(place) {
  const view = currentView();
  fillForm(view);
  const target = (await listResults(view, place?.listed)) ?? byId(view.at ?? "");
  if (target) {
    if (target.matches("details")) target.open = true;
    target.scrollIntoView();
    handleOf(target).focus({ preventScroll: true });
  } else if (place) {
    scrollTo(0, place.scrollY);
  } else if (view.at || isFiltered(view)) {
    byId("results").scrollIntoView();
    handleOf(byId("list").firstChild ?? byId("results")).focus({ preventScroll: true });
  }
}

function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  remember(viewOf(link.getAttribute("href")));
  show();
}

// A click on a summary comes before its details open or close.
function noteOpening({ target }) {
  const details = target.closest("summary")?.parentElement;
  if (!details?.matches(".result, .finding")) return;
  const [view, at] = [currentView(), details.dataset.at ?? details.id];
  if (!details.open) remember({ ...view, at });
  else if (view.at === at) remember({ ...view, at: "" }, { continues: true });
}

// The letters of one search are one step for Back.
function filterBy({ target: field }) {
  const view = { ...currentView(), [field.name]: field.value, at: "" };
  remember(view, { continues: typing && field.name === "text" });
  typing = field.name === "text";
  listResults(view);
}

function clearFilters() {
  remember({ at: "results" });
  fillForm({});
  listResults({});
}

addEventListener("hashchange", () => show(history.state));
document.addEventListener("click", follow);
document.addEventListener("click", noteOpening);
form.addEventListener("input", filterBy);
form.elements.text.addEventListener("change", () => (typing = false));
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", clearFilters);
byId("more").addEventListener("click", () => handleOf(showMore()).focus());
steerByKeys(document.querySelector("#families table"));
show();
