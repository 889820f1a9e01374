// The list of results: which rows a view matches, and what each holds.

const PAGE_ROWS = 100;
const CHART_WIDTH = 520;

const { rows, backends } = JSON.parse(byId("data").textContent);
const dtypes = new Set(rows.map((row) => row.dtype));
const accounts = new WeakMap();
let matching = [];

const addressOf = (row) => [row.case, row.dtype, backends[row.backend]].join(",");
const titleOf = (kind, number) => byId(`${kind}-${number}`)?.querySelector(".title").textContent;

function searchText(row) {
  // A rerun command repeats flags and options, so it would match nearly any word.
  const texts = (row.parts ?? []).filter(([name]) => name !== "Rerun").map(([, text]) => text);
  const finding = titleOf("finding", row.finding) ?? "";
  return [row.case, row.dtype, backends[row.backend], row.outcome, finding, ...texts].join("\n");
}

function mentions(row, word) {
  const text = (row.text ??= searchText(row).toLowerCase());
  // float16 must not find bfloat16.
  return (dtypes.has(word) ? text.split(/\W/) : text).includes(word);
}

function matches({ backend, family, dtype, status, text = "", finding, reason }) {
  const words = text.toLowerCase().match(/\S+/g) ?? [];
  const byStanding = ["blocking", "known"].includes(status);
  return (row) =>
    (!backend || backends[row.backend] === backend) &&
    (!family || row.family === family) &&
    (!dtype || row.dtype === dtype) &&
    (!status || (byStanding ? row.standing : row.status) === status) &&
    (!finding || row.finding === Number(finding)) &&
    (!reason || row.reason === Number(reason)) &&
    words.every((word) => mentions(row, word));
}

async function unpacked(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

async function account(row) {
  const term = (name, content) => [html("dt", {}, name), html("dd", {}, content)];
  const terms = (row.parts ?? []).map(([name, text]) => term(name, html("pre", {}, text)));
  if (row.finding) {
    const href = linkTo({ at: `finding-${row.finding}` });
    terms.splice(1, 0, term("Finding", html("a", { href }, titleOf("finding", row.finding))));
  }
  const charts = row.charts && (await unpacked(row.charts));
  // Drawn at the width that they get, since scaling down would shrink their labels.
  const room = Math.min(CHART_WIDTH, byId("list").clientWidth - 16);
  const figures = charts ? [heatMap, profiles, growthChart].map((draw) => draw(charts, room)) : [];
  const href = linkTo({ family: row.family, at: addressOf(row) });
  return html(
    "div",
    { class: "account" },
    html("dl", {}, terms),
    html("div", { class: "charts" }, figures),
    html("p", { class: "links" }, html("a", { href }, "Link to this result")),
  );
}

// Resolves once a row's details are there. They are built when it first opens.
function built(details, row) {
  if (!accounts.has(details))
    accounts.set(
      details,
      account(row).then((it) => details.append(it)),
    );
  return accounts.get(details);
}

function result(row) {
  const message = row.parts?.find(([name]) => name === "Message")?.[1] ?? "";
  const columns = [
    html("span", { class: `badge ${row.standing}` }, row.outcome),
    html("span", { class: "case" }, row.case),
    quiet(row.dtype),
    quiet(backends[row.backend]),
    html(
      "span",
      { class: "size quiet" },
      typeof row.worst === "number" ? times(row.worst) : (row.worst ?? ""),
    ),
    message ? html("span", { class: "gist quiet" }, message.split("\n", 1)) : [],
  ];
  if (!row.parts) return html("div", { class: "result line", tabindex: -1 }, columns);
  const summary = html("summary", { class: "line" }, columns);
  const details = html("details", { class: "result", "data-at": addressOf(row) }, summary);
  details.addEventListener("toggle", () => built(details, row));
  return details;
}

// Lists at least one more page, and the row with the number `through`. Returns the first new row.
function showMore(through = 0) {
  const list = byId("list");
  const before = list.children.length;
  const added = matching.slice(before, Math.max(before, through) + PAGE_ROWS).map(result);
  filled(list, {}, added);
  const shown = list.children.length;
  byId("more").hidden = shown === matching.length;
  byId("count").textContent =
    `${matching.length} of ${rows.length}` +
    (shown < matching.length ? `, first ${shown} shown` : "");
  return added[0];
}

// The filters that the form has no field for, each with a link that drops it.
function filterNotes(view) {
  return ["finding", "reason"]
    .filter((kind) => view[kind])
    .map((kind) => {
      const title = titleOf(kind, view[kind]) ?? view[kind];
      const drop = html(
        "a",
        { href: linkTo({ ...view, [kind]: "", at: "results" }) },
        "Drop this filter",
      );
      return html("p", {}, `Only the ${kind} `, html("strong", {}, title), " ", drop);
    });
}

// Lists a view's results, `atLeast` of them, and returns the one that it is at, if any.
async function listResults(view, atLeast = 0) {
  matching = rows.filter(matches(view));
  const at = view.at ? matching.findIndex((row) => addressOf(row) === view.at) : -1;
  const notes = filterNotes(view);
  if (!matching.length) notes.push(html("p", {}, "No result matches."));
  if (view.at && at < 0 && !byId(view.at)) notes.push(html("p", {}, `${view.at} is not here.`));
  byId("notes").replaceChildren(...notes);
  byId("list").replaceChildren();
  showMore(Math.max(at, atLeast - PAGE_ROWS));
  const element = byId("list").children[at];
  if (element?.matches("details")) await built(element, matching[at]);
  return element;
}
