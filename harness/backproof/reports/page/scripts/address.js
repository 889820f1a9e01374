// The view lives in the address: the filters, and in `at` the section, finding or result in sight.

const FILTERS = ["backend", "family", "dtype", "status", "text", "finding", "reason"];

const viewOf = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
const currentView = () => viewOf(location.hash);
const isFiltered = (view) => FILTERS.some((name) => view[name]);

function linkTo(view) {
  const pairs = [...FILTERS, "at"].filter((name) => view[name]).map((name) => [name, view[name]]);
  return `#${new URLSearchParams(pairs)}`.replace(/%2F|%2C|%3A/g, decodeURIComponent);
}

// Back undoes the change, unless it only continues the last one, and returns to the same place.
function remember(view, { continues = false } = {}) {
  if (linkTo(view) === linkTo(currentView())) return;
  history.replaceState({ scrollY, listed: byId("list").children.length }, "");
  history[continues ? "replaceState" : "pushState"](null, "", linkTo(view));
}
